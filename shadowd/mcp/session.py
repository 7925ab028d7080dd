"""One conversation with an MCP server, from the handshake until either side ends it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
from anyio.abc import TaskGroup

from shadowd import __version__
from shadowd.config.mcp import McpEntry
from shadowd.errors import Failure, explain
from shadowd.jsonbytes import Json
from shadowd.mcp.transports import MAX_REASON_CHARS, Send, over_http, over_stdio
from shadowd.service import Caller

START_SECONDS = 60
CALL_SECONDS = 600
MAX_TOOLS = 256
MAX_UNSENT = 1000  # Answers to a server's own requests.
# Some servers hang or crash on the opening request of later versions, while all understand the handshake.
PROTOCOL_VERSION = "2025-11-25"
METHOD_NOT_FOUND = -32601
TOO_SLOW = "it did not answer in time"


class McpSession:
    """A server that is starting, running or has ended. `run` is its whole life."""

    _send: Send
    _tasks: TaskGroup

    def __init__(self, entry: McpEntry, caller: Caller) -> None:
        self.tools: list[object] = []  # As the server listed them.
        self.tools_changed = False
        self.instructions = ""
        self.failure: str | None = None  # Why it has ended.
        self.settled = anyio.Event()  # It is ready, or has failed.
        self._entry, self._caller = entry, caller
        self._ids, self._unsent = itertools.count(1), 0
        self._waiting: dict[int, tuple[anyio.Event, Json]] = {}
        self._life, self._gone = anyio.CancelScope(), anyio.Event()

    async def run(self) -> None:
        transport = over_stdio if self._entry.command else over_http
        try:
            with self._life:
                async with (
                    anyio.create_task_group() as self._tasks,
                    transport(self._entry, self._caller, self._receive) as self._send,
                ):
                    with _within(START_SECONDS):
                        await self._greet()
                    self.settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self.failure = explain(error)
        finally:
            self.failure = self.failure or "it was stopped"
            for event in (self.settled, self._gone, *(answered for answered, _ in self._waiting.values())):
                event.set()

    async def close(self) -> None:
        self._life.cancel()
        await self._gone.wait()

    async def list_tools(self) -> None:
        self.tools_changed = False
        tools: list[object] = []
        page: Json = {}
        with _within(START_SECONDS):
            for _ in range(MAX_TOOLS):
                page = await self.request("tools/list", {"cursor": page["nextCursor"]} if page else {})
                tools += page["tools"] if isinstance(page.get("tools"), list) else ()
                if len(tools) > MAX_TOOLS:
                    raise Failure(f"it has more than {MAX_TOOLS} tools")
                if not page.get("nextCursor"):
                    break
        self.tools = tools

    async def request(self, method: str, params: Json) -> Json:
        if self.failure:
            raise Failure(self.failure)
        request_id, answered, reply = next(self._ids), anyio.Event(), Json()
        self._waiting[request_id] = answered, reply
        try:
            with _within(CALL_SECONDS):
                await self._send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
                await answered.wait()
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._gone.wait()
        finally:
            del self._waiting[request_id]
            if not answered.is_set() and method == "tools/call":
                self._post({"method": "notifications/cancelled", "params": {"requestId": request_id}})
        match reply:
            case {"result": dict(result)}:
                return result
            case {"error": {"message": message} | message}:
                raise Failure(str(message)[: 10 * MAX_REASON_CHARS])
        raise Failure(self.failure or "its answer has no result")

    async def _greet(self) -> None:
        hello = {
            "protocolVersion": PROTOCOL_VERSION,
            "capabilities": {"roots": {}},
            "clientInfo": {"name": "shadow", "version": __version__},
        }
        greeting = await self.request("initialize", hello)
        await self._send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        self.instructions = str(greeting.get("instructions") or "").strip()
        match greeting:
            case {"capabilities": {"tools": dict()}}:
                await self.list_tools()

    def _receive(self, message: Json) -> None:
        if self._unsent > MAX_UNSENT:
            raise Failure("it sends requests faster than it takes the answers")
        match message:
            case {"method": "notifications/tools/list_changed"}:
                self.tools_changed = True
            case {"id": request_id, "method": "ping"}:
                self._post({"id": request_id, "result": {}})
            case {"id": request_id, "method": "roots/list"}:
                self._post({"id": request_id, "result": {"roots": [{"uri": self._caller.cwd.as_uri()}]}})
            case {"id": request_id, "method": _}:
                self._post({"id": request_id, "error": {"code": METHOD_NOT_FOUND, "message": "Not offered"}})
            case {"id": int(request_id)} if request_id in self._waiting:
                answered, reply = self._waiting[request_id]
                reply |= message
                answered.set()

    def _post(self, message: Json) -> None:
        """Sends it in the background. If that fails, so will the next request."""

        async def send() -> None:
            with suppress(Failure, anyio.BrokenResourceError, anyio.ClosedResourceError):
                await self._send({"jsonrpc": "2.0"} | message)
            self._unsent -= 1

        self._unsent += 1
        with suppress(RuntimeError):  # The session has ended.
            self._tasks.start_soon(send)


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    with anyio.move_on_after(seconds) as limit:
        yield
    if limit.cancelled_caught:
        raise Failure(TOO_SLOW)
