"""Tools that the front end runs itself: those of the MCP servers named by `--mcp`."""

from shadow_client import Json, ShadowError


class HostTools:
    """Offers none. A context manager, since tools may need processes that must end with the run."""

    def __init__(self) -> None:
        self.definitions: list[Json] = []

    def call(self, name: str, arguments: Json) -> Json:
        """The reply to `tool.call`."""
        return {"content": f"No such tool: {name}", "is_error": True}

    def __enter__(self) -> "HostTools":
        return self

    def __exit__(self, *_: object) -> None:
        pass


def open_host_tools(mcp_file: str | None) -> HostTools:
    if mcp_file is None:
        return HostTools()
    raise ShadowError("--mcp is not available in this build")
