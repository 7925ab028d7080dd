"""An editor's chat. Each has its own connection, so that closing one ends its commands and no other's."""

from collections.abc import Sequence
from contextlib import suppress

import anyio
from acp import Client, schema
from anyio.abc import TaskStatus

from shadow_client import Connection, Event, Json, ShadowError, updates
from shadow_client.acp.view import EditorView
from shadow_client.cli.chats import history
from shadow_client.cli.command import Args, connect_for_turns
from shadow_client.cli.mcp_config import McpServer
from shadow_client.cli.mcp_tools import McpTools, hold_tools
from shadow_client.cli.sdk import encodable, in_thread
from shadow_client.cli.summary import problem_of
from shadow_client.turn import Turn

_REFUSED = "The user refused this call. Do not try to get the same done in another way."
_CUT_SHORT: dict[str | None, schema.StopReason] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


class Session:
    """An open chat, with its connection and its MCP servers."""

    def __init__(self, editor: Client, args: Args, name: str, cwd: str) -> None:
        self._args, self.name, self._cwd = args, name, cwd
        self._view = EditorView(editor, name, cwd)
        self._granted = set(args.allow)
        self._tools = McpTools()
        self._connection: Connection | None = None
        self._stop: anyio.Event | None = None  # Only during a prompt.
        self._life, self._gone = anyio.CancelScope(), anyio.Event()

    async def live(self, servers: Sequence[McpServer], task_status: TaskStatus[None]) -> None:
        """Owns the chat's processes, until `close` or the end of the agent."""
        try:
            with self._life:
                async with anyio.create_task_group() as holding:
                    self._tools = await holding.start(hold_tools, servers, self._cwd)
                    task_status.started()
                    await anyio.sleep_forever()
        finally:
            await self._disconnect()
            self._gone.set()

    async def close(self) -> None:
        self._life.cancel()
        await self._gone.wait()

    async def replay(self) -> None:
        messages, turn = history(await self._connected(), {"session": self.name}), Turn(self.name)
        for message in encodable(await in_thread(lambda: list(messages))):
            for update in () if message["compaction"] else turn.replay(message):
                await self._view.show(update)

    async def prompt(self, settings: Json) -> schema.StopReason:
        if self._stop:
            raise ShadowError("This chat is still answering. Wait for it, or cancel it.", "busy")
        stop = self._stop = anyio.Event()
        try:
            await self._report_failed_servers()
            turn = await self._follow(await self._start(settings), stop)
        finally:
            self._stop = None
        if stop.is_set() or turn.reason == "stopped":
            return "cancelled"
        if turn.error:
            raise ShadowError(str(problem_of(turn)))
        if turn.reason == "max_steps":
            return "max_turn_requests"
        return _CUT_SHORT.get(turn.stop_reason, "end_turn")

    def cancel(self) -> None:
        if self._stop:
            self._stop.set()

    async def _start(self, settings: Json) -> Connection:
        ours = {
            "session": self.name,
            "cwd": self._cwd,
            "permissions": settings["permissions"] | {"grants": sorted(self._granted)},
            "host_tools": self._tools.definitions,
        }
        connection = await self._connected()
        try:
            await in_thread(connection.call, "turn.start", settings | ours)
        except BaseException as error:
            if not isinstance(error, ShadowError):  # Cancelled, with the turn perhaps under way.
                await self._disconnect()
            raise
        return connection

    async def _follow(self, connection: Connection, stop: anyio.Event) -> Turn:
        async def stop_when_asked() -> None:
            await stop.wait()
            with suppress(ShadowError):  # It has ended by itself.
                await in_thread(connection.call, "turn.stop", {"session": self.name})

        turn = Turn(self.name)
        pending = turn.follow(
            Event(each.method, encodable(each.params), each.id) for each in connection.events()
        )
        try:
            # Requests are answered beside the events, so that a turn can end while a question is open.
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(stop_when_asked)
                while update := await in_thread(lambda: next(pending, None)):
                    if not isinstance(update, updates.UserInput):
                        await self._view.show(update)
                    if isinstance(update, updates.Question | updates.HostCall):
                        tasks.start_soon(self._answer, connection, update)
                tasks.cancel_scope.cancel()
        except BaseException:
            await self._disconnect()  # That stops the turn, and no event of it can reach the next.
            raise
        return turn

    async def _answer(self, connection: Connection, request: updates.Question | updates.HostCall) -> None:
        call = request.call
        if isinstance(request, updates.Question):
            reply = await self._view.decide(request)
            if reply.get("always"):
                self._granted.update(request.grants)
        elif call.name in self._tools.allowed or await self._view.allows_host_call(call):
            reply = await self._tools.call(call.name, call.input)
        else:
            reply = {"content": _REFUSED, "is_error": True}
        with suppress(ShadowError):  # The events say so if the daemon has gone.
            await in_thread(connection.reply, request.request, reply)

    async def _report_failed_servers(self) -> None:
        """Once, at the first prompt: before that an editor does not know the chat, and drops its updates."""
        for number, failure in enumerate(self._tools.failures):
            notice = schema.ToolCallStart(
                tool_call_id=f"mcp-{number}", title=encodable(failure), status="failed"
            )
            await self._view.send(notice)
        self._tools.failures.clear()

    async def _connected(self) -> Connection:
        """An editor stays open for days, so it may outlast a daemon."""
        if self._connection:
            with suppress(ShadowError):
                await in_thread(self._connection.call, "daemon.status")
                return self._connection
            await self._disconnect()
        connection = self._connection = await in_thread(connect_for_turns, self._args)
        return connection

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with anyio.CancelScope(shield=True):
                await in_thread(connection.close)
