"""Other MCP servers' tools, as host tools for Shadow's own agent."""

import json
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TextIO

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client, types

from shadow_client import Connection, Json, ShadowError, paths
from shadow_client.cli.mcp_config import McpServer
from shadow_client.cli.sdk import encodable, image_block, in_thread, innermost
from shadow_client.protocol import VERSION
from shadow_client.updates import HostCall

START_SECONDS = 60
CALL_SECONDS = 600
MAX_TOOLS = 256  # Of one server.
MAX_NAME_CHARS = 64  # The shortest limit among endpoints.
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

# The SDK logs a traceback for each stray line that a server prints, and then carries on.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class McpTools:
    """The tools of a chat's MCP servers, under the names that the model sees."""

    def __init__(self) -> None:
        self.definitions: list[Json] = []
        self.failures: list[str] = []  # A sentence for each server that did not start.
        self.allowed: set[str] = set()
        self._routes: dict[str, tuple[Client, str]] = {}

    def add(self, server: McpServer, client: Client, tool: types.Tool) -> None:
        name = wanted = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server.name}__{tool.name}")[-MAX_NAME_CHARS:]
        if name in self._routes:
            name = f"{wanted[: MAX_NAME_CHARS - 6]}_{len(self._routes)}"
        self._routes[name] = client, tool.name
        if server.allowed:
            self.allowed.add(name)
        schema = tool.input_schema | {"type": "object"}
        self.definitions.append({"name": name, "description": tool.description or "", "input_schema": schema})

    async def call(self, name: str, arguments: Json) -> Json:
        """The reply to a `tool.call`. A server's failure is an error for the model to read."""
        client, tool = self._routes[name]
        try:
            result = await client.call_tool(tool, encodable(arguments), CALL_SECONDS)
        except Exception as error:
            return {"content": f"The MCP server failed: {_reason(error)}", "is_error": True}
        blocks = [block for block in map(_block, result.content) if block.get("text") != ""]
        otherwise = (
            "(no output)" if result.structured_content is None else json.dumps(result.structured_content)
        )
        return {"content": blocks or otherwise, "is_error": result.is_error}


async def hold_tools(servers: Sequence[McpServer], cwd: str, task_status: TaskStatus[McpTools]) -> None:
    """Starts the servers together. Once this task is cancelled, they and all that they started are gone."""
    tools, peers = McpTools(), [_ServerProcess(server) for server in servers]
    async with anyio.create_task_group() as running:
        for peer in peers:
            running.start_soon(peer.run, cwd)
        for peer in peers:  # In the order given, so that the tools of a chat's requests never move.
            await peer.settled.wait()
            tools.failures += [peer.failure] if peer.failure else []
            for client, tool in peer.offered:
                tools.add(peer.server, client, tool)
        task_status.started(tools)


@contextmanager
def blocking_tools(
    servers: Sequence[McpServer], cwd: str, connection: Connection
) -> Iterator[tuple[list[Json], Callable[[HostCall], object]]]:
    """The definitions, and a function that starts a call, for `shadow run`, which has no event loop."""

    async def answer(request: HostCall) -> None:
        result = await tools.call(request.call.name, request.call.input)
        await in_thread(connection.reply, request.request, result)

    with start_blocking_portal() as portal:
        try:
            tools: McpTools = portal.start_task(hold_tools, servers, cwd)[1]
            if tools.failures:
                raise ShadowError(" ".join([*tools.failures, "Check its entry in the --mcp file."]))
            yield tools.definitions, partial(portal.start_task_soon, answer)
        finally:
            portal.call(portal.stop, True)


class _ServerProcess:
    """One running server."""

    def __init__(self, server: McpServer) -> None:
        self.server = server
        self.settled = anyio.Event()
        self.offered: list[tuple[Client, types.Tool]] = []
        self.failure = ""

    async def run(self, cwd: str) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            try:
                with anyio.fail_after(START_SECONDS) as starting:
                    async with self._client(cwd, errors) as client:
                        self.offered = [(client, tool) for tool in await _list_tools(client)]
                        starting.deadline = float("inf")
                        self.settled.set()
                        await anyio.sleep_forever()
            except Exception as error:
                errors.seek(0)
                stderr_tail = errors.read().strip().rpartition("\n")[2]
                reason = _reason(error) + (f" (it said: {stderr_tail})" if stderr_tail else "")
                self.failure = f"The MCP server {self.server.name!r} did not start: {reason}."
                self.settled.set()

    def _client(self, cwd: str, errors: TextIO) -> Client:
        """The SDK alone would miss a server's detached children, and everything if we are killed."""
        own = paths.environment()
        env, cwd = own | self.server.env, os.path.join(cwd, os.path.expanduser(self.server.cwd))
        command, *arguments = self.server.argv
        wanted = os.path.join(cwd, os.path.expanduser(command)) if "/" in command else command
        if not (program := shutil.which(wanted, path=env.get("PATH"))):
            raise ShadowError(f"there is no program {command!r}")
        order = json.dumps({"argv": [os.path.abspath(program), *arguments], "cwd": cwd, "env": env})
        tether = StdioServerParameters(
            command=sys.executable,
            args=["-P", "-m", "shadowd.processes.tether"],
            env=paths.daemon_environment(own) | {"SHADOW_TETHER": order},
            cwd="/",
        )
        # Some servers hang or crash on the newer opening request, while all understand the handshake.
        identity = types.Implementation(name="shadow", version=VERSION)
        return Client(stdio_client(tether, errors), mode="legacy", client_info=identity)


async def _list_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor and len(tools) <= MAX_TOOLS:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    if len(tools) > MAX_TOOLS:
        raise ShadowError(f"it has more than {MAX_TOOLS} tools")
    return tools


def _block(content: types.ContentBlock) -> Json:
    match content:
        case types.ImageContent(mime_type=kind) if kind in IMAGE_TYPES:
            return image_block(kind, content.data)
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            pass
        case types.ResourceLink():
            text = f"{content.name}: {content.uri}"
        case _:
            text = f"[{content.type} content that cannot be shown]"
    return {"type": "text", "text": text}


def _reason(error: BaseException) -> str:
    error = innermost(error)
    return (
        "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
    )
