"""What a tool is, what it is given, and what it returns."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import anyio

from shadowd.jsonbytes import Json
from shadowd.protocol.events import ResultMeta
from shadowd.protocol.permissions import Effect
from shadowd.redaction import Redactor
from shadowd.service import Caller
from shadowd.shell.tasks import Tasks
from shadowd.store.entries import Entry, FileView
from shadowd.store.versions import Versions
from shadowd.validation import Schema, compact_schema
from shadowd.workspace.checks.observer import Observer

A = TypeVar("A", bound=Schema)


@dataclass(frozen=True)
class Result:
    """What a call came to."""

    content: str | list[Json]
    is_error: bool = False
    meta: ResultMeta = field(default_factory=ResultMeta)
    seen: tuple[FileView, ...] = ()
    ran: bool = True


@dataclass(frozen=True)
class Preview:
    """What a Write or Edit would do. `diff` is there only if the host asked for previews."""

    path: Path
    diff: str | None = None
    error: str | None = None  # Instead of a diff: why the call would fail.


@dataclass(frozen=True)
class ToolContext:
    """All that one call may use."""

    caller: Caller  # Its client's `env` already has the turn's variables laid over it.
    folder: Path  # The chat's own, which holds `scratch/` and the kept file versions.
    call_id: str
    cap: int
    bash_wait_ms: int
    redactor: Redactor
    versions: Versions  # Only read here: a tool changes it through `Result.seen`.
    journal: Callable[[Entry], None]  # Appends an entry to the chat's log, or raises OSError.
    tasks: Tasks
    steered: anyio.Event  # Set while a steer waits.
    observer: Observer | None = None
    approved: Preview | None = None  # What the host was shown, which is all that may be done.
    branch: Callable[[str], Awaitable[Result]] | None = None  # Runs a task on a copy of the context.

    def path_of(self, given: str) -> Path:
        """A path as the model wrote it. `~` is the client's home, which need not be the daemon's."""
        home = self.caller.client.env.get("HOME")
        return Path(home + given[1:]) if home and f"{given}/".startswith("~/") else self.caller.cwd / given


@dataclass(frozen=True)
class Tool(Generic[A]):
    """A tool that the daemon runs itself.

    `run` raises Failure or OSError for an error result. What it returns is redacted and capped for it.
    """

    name: str
    description: str
    arguments: type[A]
    effect: Effect
    run: Callable[[A, ToolContext], Awaitable[Result]]
    parallel: bool = False  # It may run together with its neighbours.
    preview: Callable[[A, ToolContext, bool], Awaitable[Preview]] | None = None  # The flag asks for a diff.

    @cached_property
    def definition(self) -> Json:
        return {
            "name": self.name,
            "description": self.description,
            "input_schema": compact_schema(self.arguments),
        }
