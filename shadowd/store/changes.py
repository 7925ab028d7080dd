"""What Write and Edit changed in each turn: a pure fold over the log.

`change` is logged before a write and `change_end` after it. `undo` follows the last file restored.
"""

from dataclasses import dataclass, field, replace

from shadowd.store.entries import ChangeEndEntry, ChangeEntry, Entry, TurnEntry, UndoEntry


@dataclass(frozen=True)
class Change:
    """One write of a file, as the versions of its content."""

    path: str
    before: str | None  # None if there was no such file.
    after: str
    replaced: str | None  # `before` too, unless this stands for several writes: then the last one's.
    folders: tuple[str, ...]  # Made for it.
    confirmed: bool = False  # If not, a crash came in between, and only the file can tell if it was written.


@dataclass
class TurnEdits:
    """The writes of one turn."""

    turn: str
    changes: list[Change] = field(default_factory=list)
    undone: bool = False


@dataclass
class Edits:
    """The writes of a whole chat."""

    turns: list[TurnEdits] = field(default_factory=list)  # Only those that set out to change something.
    restored: dict[str, str | None] = field(default_factory=dict)  # The version that an undo left, by path.
    _turn: str = ""

    @property
    def files(self) -> list[str]:
        """Every path changed, the most recent last."""
        paths = [change.path for turn in self.turns for change in turn.changes]
        return list(dict.fromkeys(reversed(paths)))[::-1]

    def apply(self, entry: Entry) -> None:
        match entry:
            case TurnEntry():
                self._turn = entry.turn
            case ChangeEntry():
                if not self.turns or self.turns[-1].turn != self._turn:
                    self.turns.append(TurnEdits(self._turn))
                change = Change(entry.path, entry.before, entry.after, entry.before, entry.folders)
                self.turns[-1].changes.append(change)
            case ChangeEndEntry() if self.turns and self.turns[-1].changes:
                change = self.turns[-1].changes.pop()
                if entry.written:
                    self.turns[-1].changes.append(replace(change, confirmed=True))
                    self.restored.pop(change.path, None)
            case UndoEntry():
                for turn in self.turns:
                    if turn.turn == entry.turn:
                        turn.undone = True
                        self.restored |= {change.path: change.before for change in reversed(turn.changes)}
