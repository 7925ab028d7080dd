"""A line of conversation that the loop can run: a turn, or a branch of one."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from shadowd.chat.events import Channel
from shadowd.chat.inbox import Inbox, PendingInput
from shadowd.chat.stop import Stop
from shadowd.jsonbytes import Json
from shadowd.model.client import ModelClient
from shadowd.model.request import build_body
from shadowd.protocol.methods import HostTool
from shadowd.redaction import Redactor
from shadowd.store.transcript import Transcript
from shadowd.store.wire import Line
from shadowd.tools.base import Result, Tool, ToolContext


class Journal(Protocol):
    @property
    def transcript(self) -> Transcript: ...

    def append(self, *entries: Json) -> None: ...

    async def commit(self, *entries: Json) -> None: ...

    def commit_soon(self, *entries: Json) -> None: ...


@dataclass(frozen=True)
class Draft:
    """A journal that is kept nowhere."""

    transcript: Transcript

    def append(self, *entries: Json) -> None:
        for entry in entries:
            self.transcript.apply(Line.of(entry))

    async def commit(self, *entries: Json) -> None:
        self.append(*entries)

    commit_soon = append


@dataclass(frozen=True)
class Model:
    """The model that a turn talks to, and what the turn has spent on it."""

    client: ModelClient
    name: str
    fields: Json
    redactor: Redactor
    usage: dict[str, float] = field(default_factory=dict)

    def body(self, transcript: Transcript) -> bytes:
        settings = transcript.settings
        return build_body(
            self.name, settings.system, settings.tools, transcript.messages, self.fields, settings.cache_mark
        )

    def spend(self, usage: Json) -> None:
        for name, count in usage.items():
            if type(count) in (int, float):
                self.usage[name] = self.usage.get(name, 0) + count


class HostOptions(NamedTuple):
    """What the host wants to be asked about built-in calls."""

    reads: bool
    previews: bool
    end: bool


@dataclass(frozen=True)
class Toolbox:
    offered: Mapping[str, Tool[Any] | HostTool]
    context: ToolContext  # Each call gets a copy, with what is its own filled in.
    asks: HostOptions
    # Runs a branch from a context, for a call's id and its task. None inside a branch.
    fork: Callable[["AgentRun", Transcript, str, str], Awaitable[Result]] | None


@dataclass
class AgentRun:
    journal: Journal
    model: Model
    channel: Channel
    inbox: Inbox = field(default_factory=Inbox)
    stop: Stop = field(default_factory=Stop)
    step: int = 0

    @property
    def transcript(self) -> Transcript:
        return self.journal.transcript

    async def deliver(self, mail: PendingInput, entry: Json, *more: Json) -> None:
        """Logs a user message with the mail at its end, and only then calls its steers delivered."""
        entry = mail.added_to(entry)
        if entry["message"]["content"]:
            await self.journal.commit(entry, *more)
        self.inbox.remove(mail)
        for steer in mail.steers:
            self.channel.notify_watchers("user.input", input=steer.blocks)
            self.channel.notify("steer.delivered", id=steer.id)


def now_ms() -> int:
    return int(time.time() * 1000)
