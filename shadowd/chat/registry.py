"""The chats that are in memory, the turns that run in them, and those who watch them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from shadowd.chat.chat import Chat
from shadowd.chat.events import Channel, Peer
from shadowd.chat.turn import Turn
from shadowd.runtime import Runtime, contained

IDLE_CHAT_SECONDS = 60
MAX_IDLE_CHATS = 16


@dataclass(eq=False)
class OpenChat:
    chat: Chat
    watchers: set[Peer]
    turn: Turn | None = None
    ended: anyio.Event = field(default_factory=anyio.Event)  # Of the latest turn.
    users: int = 0
    outlasting: bool = False  # A task waits for its commands to end.


class Chats:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._open: dict[Path, OpenChat] = {}
        self._idle: dict[Path, anyio.CancelScope] = {}  # Oldest first, each with its wait to be dropped.

    @property
    def turns(self) -> int:
        return sum(each.turn is not None for each in self._open.values())

    def turn_in(self, folder: Path) -> Turn | None:
        return self._open[folder].turn if folder in self._open else None

    @contextmanager
    def using(self, folder: Path) -> Iterator[OpenChat]:
        """Keeps a chat in memory meanwhile. It may need loading."""
        if folder not in self._open:
            watchers: set[Peer] = set()
            self._open[folder] = OpenChat(Chat(folder, watchers), watchers)
        if wait := self._idle.pop(folder, None):
            wait.cancel()
        opened = self._open[folder]
        opened.users += 1
        try:
            yield opened
        finally:
            opened.users -= 1
            self._drop_if_unused(opened)

    async def start(self, opened: OpenChat, turn: Turn, host: Peer, owner: TaskGroup) -> None:
        channel = (await opened.chat.claim(host)).tagged(turn=turn.id)
        opened.turn, opened.chat.turn_id, opened.ended = turn, turn.id, anyio.Event()
        owner.start_soon(contained, self._run, opened, turn, channel)

    async def leave(self, peer: Peer) -> None:
        """Ends a connection's watches, and stops its turns."""
        ends = []
        for opened in list(self._open.values()):
            if opened.turn and opened.chat.writer and opened.chat.writer.host is peer:
                opened.turn.stop.request()
                ends.append(opened.ended)
            opened.watchers.discard(peer)
            self._drop_if_unused(opened)
        for ended in ends:
            await ended.wait()

    async def _run(self, opened: OpenChat, turn: Turn, channel: Channel) -> None:
        try:
            ending = await turn.run(channel)
        finally:
            opened.turn = opened.chat.turn_id = None
            opened.chat.release()
            opened.ended.set()
            self._runtime.start_soon(self._outlast_commands, opened)
        channel.notify("turn.end", **ending)

    async def _outlast_commands(self, opened: OpenChat) -> None:
        if opened.outlasting:
            return
        opened.outlasting = True
        await opened.chat.tasks.wait_idle()
        opened.outlasting = False
        opened.chat.unlock_if_idle()
        self._drop_if_unused(opened)

    def _drop_if_unused(self, opened: OpenChat) -> None:
        folder = opened.chat.log.folder
        in_use = opened.users or opened.watchers or opened.chat.writer
        if in_use or folder in self._idle or self._open.get(folder) is not opened:
            return
        self._idle[folder] = anyio.CancelScope()
        self._runtime.start_soon(self._drop_later, folder, self._idle[folder])
        if len(self._idle) > MAX_IDLE_CHATS:
            self._drop(next(iter(self._idle)))

    async def _drop_later(self, folder: Path, wait: anyio.CancelScope) -> None:
        with wait:
            await anyio.sleep(IDLE_CHAT_SECONDS)
        if self._idle.get(folder) is wait:
            self._drop(folder)

    def _drop(self, folder: Path) -> None:
        self._idle.pop(folder).cancel()
        del self._open[folder]
