"""One chat in memory: its log, its commands, and who writes to it and watches it."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx

from shadowd.chat.events import Channel, Peer
from shadowd.chat.run import Model
from shadowd.errors import Failure
from shadowd.jsonbytes import Json
from shadowd.model.client import ModelClient
from shadowd.model.network import open_transport
from shadowd.protocol.methods import ModelCall
from shadowd.redaction import Redactor
from shadowd.shell.tasks import Tasks
from shadowd.store.log import ChatLog
from shadowd.workspace.checks.observer import PendingChecks


class Chat:
    def __init__(self, folder: Path, watchers: Collection[Peer]) -> None:
        self.log = ChatLog(folder)
        self.tasks = self._new_tasks()
        self.pending_checks: PendingChecks = {}
        self.writer: Channel | None = None  # While there is one, the log is locked.
        self.turn_id: str | None = None
        self._working = False
        self._watchers = watchers
        self._loading = anyio.Lock(fast_acquire=True)
        self._reached: str | None = None

    async def load(self) -> None:
        """Brings the chat up to date with what other processes have logged."""
        async with self._loading:
            if self.writer is None:
                await self._refresh()

    async def claim(self, host: Peer, load: bool = True) -> Channel:
        """Begins one piece of work, such as a turn, as the chat's only writer. Call `release` after it."""
        name = self.log.folder.name
        if self._working:
            raise Failure(
                f"The chat {name} is in the middle of a turn or a compaction. Wait for its end.", "busy"
            )
        if self.writer and self.writer.host is not host and self.tasks.busy:
            raise Failure(
                f"The chat {name} has commands running for another connection. Close that, or stop them.",
                "busy",
            )
        self._working = True
        try:
            async with self._loading:
                if not self.log.locked:
                    self.log.lock()
                if load and self.writer is None:
                    await self._refresh()
                self.writer = Channel(host, self._watchers, {"session": name})
        except BaseException:
            self.release()
            raise
        return self.writer

    def release(self) -> None:
        self._working = False
        self.unlock_if_idle()

    def unlock_if_idle(self) -> None:
        if not (self._working or self.tasks.busy):
            self.log.unlock()
            self.writer = None

    @asynccontextmanager
    async def connect(
        self, params: ModelCall, env: Mapping[str, str], retry_max: int
    ) -> AsyncIterator[Model]:
        endpoint = params.endpoint
        transport = await open_transport(endpoint.url, endpoint.proxy, endpoint.ca_file, env)
        url = httpx.URL(endpoint.url)
        client = ModelClient(transport, url, endpoint.headers, retry_max, reached=self._reached == url.host)
        try:
            yield Model(client, params.model, params.request, Redactor.for_headers(endpoint.headers))
        finally:
            self._reached = url.host if client.reached else self._reached
            with anyio.CancelScope(shield=True):
                await transport.aclose()

    async def _refresh(self) -> None:
        state = self.log.state
        await self.log.refresh()
        if self.log.state is not state:
            self.tasks = self._new_tasks()

    def _new_tasks(self) -> Tasks:
        return Tasks(self.log.state.tasks, self.log.folder, self.log.append, self._on_task_update)

    def _on_task_update(self, task: Json) -> None:
        if self.writer:
            turn = {"turn": self.turn_id} if self.turn_id else {}
            self.writer.tagged(**turn).notify("task.update", task=task)
