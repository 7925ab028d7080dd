"""An MCP server on the official SDK. It starts a detached child, and writes both pids to the file `pids`."""

import os
import subprocess
import sys
from pathlib import Path

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
COMMAND = [sys.executable, __file__]
EVERYTHING = "mcp-everything/server/node_modules/@modelcontextprotocol/server-everything/dist/index.js"


def pids(folder: Path) -> list[int]:
    return [int(pid) for pid in (folder / "pids").read_text().split()]


def main():
    import anyio
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ImageContent

    server = MCPServer("sample")

    @server.tool()
    def variable(name: str) -> str:
        """Reads an environment variable."""
        Path("called").touch()
        return f"{name}={os.environ.get(name)}"

    @server.tool(name="draw.dot")
    def draw() -> ImageContent:
        return ImageContent(data=PNG, mime_type="image/png")

    @server.tool()
    def refuse() -> str:
        raise ToolError("not today")

    @server.tool()
    def crash() -> str:
        os._exit(1)

    @server.tool()
    async def hang() -> str:
        Path("called").touch()
        await anyio.sleep_forever()

    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path("pids").write_text(f"{os.getpid()} {child.pid}")
    server.run()


if __name__ == "__main__":
    main()
