"""One chat in memory. It owns its log, its turn and its commands, and connections attach to it."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from shadowd.chat.events import Audience, Events, Peer
from shadowd.chat.turn import ChatState, Turn
from shadowd.errors import Failure
from shadowd.protocol.events import TaskChange, TaskUpdate
from shadowd.runtime import Runtime
from shadowd.shell.tasks import Tasks
from shadowd.store.log import ChatLog


class Chat:
    """A chat does one piece of work at a time: a turn, a compaction or an undo.

    The connection that asked for it is the chat's host, and the log stays locked for it until that work and
    all its commands have ended.
    """

    def __init__(self, folder: Path, runtime: Runtime, on_idle: Callable[["Chat"], None]) -> None:
        self.log = ChatLog(folder)
        self.tasks = Tasks(self.log.state.tasks, folder, self.log.append, self._on_task_update, self._settle)
        self.audience = Audience()
        self.events = Events(self.audience, {"session": folder.name})
        self.state = ChatState(self.log, self.tasks, self.events)
        self.turn: Turn | None = None
        self._runtime, self._on_idle = runtime, on_idle
        self._work_done: anyio.Event | None = None  # There is one while work is under way.
        self._loading = anyio.Lock(fast_acquire=True)

    async def load(self) -> None:
        """Brings the chat up to date with what other processes have logged."""
        async with self._loading:
            if self.audience.host is None:
                await self._refresh()

    async def start_turn(self, turn: Turn, host: Peer) -> None:
        await self._claim(host)
        self.turn = turn
        self._runtime.start_soon(self._run, turn)

    @asynccontextmanager
    async def writing(self, host: Peer, load: bool = True) -> AsyncIterator[None]:
        """For work other than a turn."""
        await self._claim(host, load)
        try:
            yield
        finally:
            self._release()

    async def leave(self, peer: Peer) -> None:
        """A connection has ended. If it was the host, its turn and its commands end too."""
        self.audience.watchers.discard(peer)
        if self.audience.host is peer:
            if self.turn and self._work_done:
                self.turn.stop.request()
                await self._work_done.wait()
            await self.tasks.stop_all()
        self._settle()

    async def _run(self, turn: Turn) -> None:
        try:
            turn.events.notify("turn.end", await turn.run())
        finally:
            self.turn = None
            self._release()

    async def _claim(self, host: Peer, load: bool = True) -> None:
        name = self.log.folder.name
        if self._work_done:
            raise Failure(
                f"The chat {name} is in the middle of a turn or a compaction. Wait for its end.", "busy"
            )
        if self.audience.host not in (None, host) and self.tasks.busy:
            raise Failure(
                f"The chat {name} has commands running for another connection. Close that, or stop them.",
                "busy",
            )
        self._work_done = anyio.Event()
        try:
            async with self._loading:
                if not self.log.locked:
                    self.log.lock()
                if load and self.audience.host is None:
                    await self._refresh()
                self.audience.host = host
        except BaseException:
            self._release()
            raise

    def _release(self) -> None:
        if self._work_done:
            self._work_done.set()
        self._work_done = None
        self._settle()

    def _settle(self) -> None:
        if not (self._work_done or self.tasks.busy):
            self.log.unlock()
            self.audience.host = None
            self._on_idle(self)

    async def _refresh(self) -> None:
        await self.log.refresh()
        self.tasks.history = self.log.state.tasks

    def _on_task_update(self, task: TaskChange) -> None:
        (self.turn or self).events.notify("task.update", TaskUpdate(task=task))
