"""The two ways to reach an MCP server: a child's standard streams, and streamable HTTP."""

import json
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import httpx
from anyio.streams.buffered import BufferedByteReceiveStream

from shadowd.config.mcp import McpEntry
from shadowd.errors import Failure, explain
from shadowd.jsonbytes import Json, encode
from shadowd.model.network import open_transport
from shadowd.model.sse import SseParser
from shadowd.processes.platform import OPEN_FILES
from shadowd.service import Caller

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_REASON_CHARS = 300
MAX_QUEUED = 64  # Messages to a server that does not read them. Further ones wait.
GRACE_SECONDS = 0.5  # After a server's input ends, and again after TERM.
CONNECT_SECONDS = 30
LISTEN_AGAIN_SECONDS = 5

Receive = Callable[[Json], None]
Send = Callable[[Json], Awaitable[None]]


class SessionLost(Failure):
    """An HTTP server no longer knows our session, and so has not acted on the request."""


@asynccontextmanager
async def over_stdio(entry: McpEntry, caller: Caller, receive: Receive) -> AsyncIterator[Send]:
    """Raises when the server exits. Leaving ends it, and all that it started."""

    def from_folder(given: str, folder: str) -> str:
        return os.path.join(folder, f"{caller.home}{given[1:]}" if f"{given}/".startswith("~/") else given)

    client, command = caller.client, entry.command or ""
    env, cwd = {**client.env, **entry.env}, from_folder(entry.cwd, str(caller.cwd))
    program = shutil.which(from_folder(command, cwd) if "/" in command else command, path=env.get("PATH"))
    if program is None:
        raise Failure(f"there is no program {command!r}")
    child = await caller.runtime.processes.start(
        [os.path.abspath(program), *entry.args],
        cwd=caller.cwd / cwd,
        env=env,
        umask=client.umask,
        open_files=client.open_files or OPEN_FILES,
        stdin=True,
    )
    # One task writes, so that a cancelled call cannot leave half a line.
    outgoing, to_write = anyio.create_memory_object_stream[Json](MAX_QUEUED)
    stderr_tail = b""

    async def write() -> None:
        with suppress(anyio.BrokenResourceError):
            async for message in to_write:
                await child.stdin.send(encode(message) + b"\n")

    async def read() -> None:
        lines = BufferedByteReceiveStream(child.stdout)
        try:
            while True:
                _deliver(await lines.receive_until(b"\n", MAX_MESSAGE_BYTES), receive)
        except anyio.DelimiterNotFound:
            raise Failure(f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MB") from None
        except anyio.IncompleteRead:
            await child.stop(GRACE_SECONDS)

    async def watch() -> None:
        await child.wait()
        await child.kill()  # What it left behind would hold the pipes open.

    async def read_stderr() -> None:
        nonlocal stderr_tail
        async for chunk in child.stderr:
            stderr_tail = (stderr_tail + chunk)[-MAX_REASON_CHARS:]

    async def follow() -> None:
        async with anyio.create_task_group() as readers:
            for work in (read, read_stderr, watch):
                readers.start_soon(work)
        said = stderr_tail.decode(errors="replace").strip().rpartition("\n")[2]
        raise Failure(f"it exited with code {child.exit_code}" + (f" (it said: {said})" if said else ""))

    async with child, outgoing, to_write:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(write)
                tasks.start_soon(follow)
                yield outgoing.send
                tasks.cancel_scope.cancel()
        finally:
            child.stdin.close()
            with anyio.move_on_after(GRACE_SECONDS, shield=True):
                await child.wait()
            await child.stop(GRACE_SECONDS)


@asynccontextmanager
async def over_http(entry: McpEntry, caller: Caller, receive: Receive) -> AsyncIterator[Send]:
    url = entry.url or ""
    if entry.type == "sse":
        raise Failure(
            "the older SSE transport is not supported; give its streamable HTTP URL, with type http"
        )
    if not url.lower().startswith(("http://", "https://")):
        raise Failure("its `url` must begin with http:// or https://")
    if not all(f"{name}{value}".isascii() and value.isprintable() for name, value in entry.headers.items()):
        raise Failure("its `headers` must be printable ASCII")
    http = httpx.AsyncClient(
        transport=await open_transport(url, None, None, caller.client.env),
        headers=entry.headers | {"accept": "application/json, text/event-stream"},
        timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        trust_env=False,
    )
    endpoint = _Endpoint(http, httpx.URL(url), receive)
    async with http, anyio.create_task_group() as tasks:

        async def send(message: Json) -> None:
            await endpoint.exchange("POST", message)
            if message.get("method") == "notifications/initialized":
                tasks.start_soon(endpoint.listen)

        try:
            yield send
        finally:
            tasks.cancel_scope.cancel()
            with anyio.move_on_after(GRACE_SECONDS, shield=True), suppress(Failure):
                if "mcp-session-id" in http.headers:
                    await endpoint.exchange("DELETE")


class _Endpoint:
    """A server's URL, and the headers that name our session with it."""

    def __init__(self, http: httpx.AsyncClient, url: httpx.URL, receive: Receive) -> None:
        self._http, self._url, self._receive = http, url, receive

    async def listen(self) -> None:
        """For what the server sends unasked. One that sends nothing refuses this."""
        with suppress(Failure):
            while True:
                await self.exchange("GET")
                await anyio.sleep(LISTEN_AGAIN_SECONDS)

    async def exchange(self, method: str, message: Json | None = None, redirected: bool = False) -> None:
        """Returns once a request has had its answer, or the response has ended."""
        headers, body = ({"content-type": "application/json"}, encode(message)) if message else ({}, None)
        try:
            async with self._http.stream(method, self._url, headers=headers, content=body) as response:
                target = response.next_request.url if response.next_request else None
                if (
                    target
                    and not redirected
                    and (target.scheme, target.netloc) == (self._url.scheme, self._url.netloc)
                ):
                    self._url = target  # Usually to a final slash. The headers must not go to another host.
                    await self.exchange(method, message, redirected=True)
                else:
                    await self._read(response, message or {})
        except (httpx.HTTPError, OSError, ValueError) as error:
            raise Failure(f"the connection to {self._url.netloc.decode()} failed: {explain(error)}") from None

    async def _read(self, response: httpx.Response, sent: Json) -> None:
        if response.status_code in (400, 404) and "mcp-session-id" in self._http.headers:  # Servers use both.
            raise SessionLost("it does not know our session")
        if not response.is_success:
            hint = ". Check its `headers`" if response.status_code in (401, 403) else ""
            raise Failure(f"it answered {response.status_code} {response.reason_phrase}{hint}")
        if session := response.headers.get("mcp-session-id"):
            self._http.headers["mcp-session-id"] = session
        async for data in _messages_in(response):
            message = _deliver(data, self._receive)
            if (
                "method" in sent
                and "id" in sent
                and message.get("id") == sent["id"]
                and "method" not in message
            ):
                match message:
                    case {"result": {"protocolVersion": str(version)}} if sent["method"] == "initialize":
                        self._http.headers["mcp-protocol-version"] = version
                return
        if "method" in sent and "id" in sent:
            raise Failure("its response held no answer; check its `url`")


async def _messages_in(response: httpx.Response) -> AsyncIterator[bytes]:
    if "event-stream" in response.headers.get("content-type", ""):
        events = SseParser()
        async for chunk in response.aiter_bytes():
            for _, data in events.feed(chunk):
                yield data.encode()
        return
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise Failure(f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MB")
    yield bytes(body)


def _deliver(data: bytes, receive: Receive) -> Json:
    """Servers print banners among their messages, and those are passed over."""
    with suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(data.decode(errors="replace")), dict):
            receive(message)
            return message
    return {}
