"""What waits to be told to the model between steps: notes of ended tasks, and the user's steers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from shadowd.errors import Failure
from shadowd.jsonbytes import Json
from shadowd.model.blocks import text_block

MAX_WAITING_STEERS = 1000


@dataclass(frozen=True)
class Steer:
    id: str | int
    blocks: list[Json]


@dataclass(frozen=True)
class PendingInput:
    """What was waiting at one moment."""

    task_notes: dict[str, str] = field(default_factory=dict)
    steers: tuple[Steer, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.task_notes or self.steers)

    def added_to(self, entry: Json) -> Json:
        """A log entry with this at the end of its user message."""
        from_user = [block for steer in self.steers for block in steer.blocks]
        notes = [text_block(note) for note in self.task_notes.values()]
        content = [*entry["message"]["content"], *notes, *from_user]
        marks = {"tasks_told": list(self.task_notes), "from_user": len(from_user)}
        message = entry["message"] | {"content": content}
        return entry | {"message": message} | {name: mark for name, mark in marks.items() if mark}


class Inbox:
    def __init__(self, task_notes: Callable[[], dict[str, str]] = dict) -> None:
        self.steers: list[Steer] = []
        self.steered = anyio.Event()
        self._task_notes = task_notes

    def add(self, steer: Steer) -> None:
        if len(self.steers) >= MAX_WAITING_STEERS:
            raise Failure(f"{MAX_WAITING_STEERS} steers are waiting already.", "busy")
        self.steers.append(steer)
        self.steered.set()

    def peek(self) -> PendingInput:
        return PendingInput(self._task_notes(), tuple(self.steers))

    def remove(self, delivered: PendingInput) -> None:
        del self.steers[: len(delivered.steers)]
        if delivered.steers and not self.steers:
            self.steered = anyio.Event()
