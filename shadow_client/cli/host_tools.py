"""Tools that the front end runs itself: those of the MCP servers named by `--mcp`."""

from shadow_client import Json, places
from shadow_client.cli.frame import working_folder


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
    from shadow_client.mcp.config import read_servers

    servers = read_servers(mcp_file, places.environment())  # A bad file need not wait for the SDK's import.
    from shadow_client.mcp.tools import BlockingTools

    return BlockingTools(servers, working_folder())
