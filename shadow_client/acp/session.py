"""An editor's chat. Each has its own connection, so that closing one ends its commands and no other's."""

from collections.abc import Sequence
from contextlib import suppress

import anyio
from acp import Client, schema
from anyio.abc import TaskStatus

from shadow_client import Connection, Json, ShadowError
from shadow_client.acp import content as content
from shadow_client.acp.turn import Turn
from shadow_client.cli.bridging import encodable, in_thread
from shadow_client.cli.endpoint import redacted
from shadow_client.cli.frame import Args, open_connection
from shadow_client.cli.outcome import Outcome
from shadow_client.cli.permissions import Policy
from shadow_client.mcp.config import McpServer
from shadow_client.mcp.tools import McpTools, hold_tools

_CUT_SHORT: dict[str | None, schema.StopReason] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


class Session:
    def __init__(self, editor: Client, args: Args, name: str, cwd: str) -> None:
        self._editor, self._args, self.name, self._cwd = editor, args, name, cwd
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
        connection, after = await self._connected(), 0
        while after is not None:
            page = await in_thread(connection.call, "session.history", {"session": self.name, "after": after})
            after = page["next"]
            for message in encodable(page["messages"]):
                for update in () if message["compaction"] else content.replay(message, self._cwd):
                    await self._editor.session_update(session_id=self.name, update=update)

    async def prompt(self, turn: Json) -> schema.StopReason:
        if self._stop:
            raise ShadowError("This chat is still answering. Wait for it, or cancel it.", "busy")
        stop = self._stop = anyio.Event()
        try:
            await self._report_failed_servers()
            outcome = await self._follow(await self._start(turn), stop)
        finally:
            self._stop = None
        if stop.is_set() or outcome.reason == "stopped":
            return "cancelled"
        if outcome.error:
            raise ShadowError(redacted(str(outcome.problem)))
        if outcome.reason == "max_steps":
            return "max_turn_requests"
        return _CUT_SHORT.get(outcome.as_json()["stop_reason"], "end_turn")

    def cancel(self) -> None:
        if self._stop:
            self._stop.set()

    async def _start(self, turn: Json) -> Connection:
        ours = {
            "session": self.name,
            "cwd": self._cwd,
            "previews": True,
            "host_tools": self._tools.definitions,
        }
        connection = await self._connected()
        try:
            await in_thread(connection.call, "turn.start", turn | ours)
        except BaseException as error:
            if not isinstance(error, ShadowError):  # Cancelled, with the turn perhaps under way.
                await self._disconnect()
            raise
        return connection

    async def _follow(self, connection: Connection, stop: anyio.Event) -> Outcome:
        async def stop_when_asked() -> None:
            await stop.wait()
            with suppress(ShadowError):  # It has ended by itself.
                await in_thread(connection.call, "turn.stop", {"session": self.name})

        policy = Policy(self._granted, self._cwd, connection.info)
        try:
            async with anyio.create_task_group() as watching:
                watching.start_soon(stop_when_asked)
                outcome = await Turn(
                    self._editor, connection, self.name, self._cwd, policy, self._tools
                ).follow()
                watching.cancel_scope.cancel()
        except BaseException:
            await self._disconnect()  # That stops the turn, and no event of it can reach the next.
            raise
        finally:
            self._granted = policy.granted
        return outcome

    async def _report_failed_servers(self) -> None:
        """Once, at the first prompt: before that an editor does not know the chat, and drops its updates."""
        for number, failure in enumerate(self._tools.failures):
            notice = schema.ToolCallStart(
                tool_call_id=f"mcp-{number}", title=encodable(failure), status="failed"
            )
            await self._editor.session_update(session_id=self.name, update=notice)
        self._tools.failures.clear()

    async def _connected(self) -> Connection:
        """An editor stays open for days, so it may outlast a daemon."""
        if self._connection:
            with suppress(ShadowError):
                await in_thread(self._connection.call, "daemon.status")
                return self._connection
            await self._disconnect()
        connection = self._connection = await in_thread(open_connection, self._args)
        if config_error := connection.info["config_error"]:
            await self._disconnect()
            raise ShadowError(config_error, "bad_config")
        return connection

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with anyio.CancelScope(shield=True):
                await in_thread(connection.close)
