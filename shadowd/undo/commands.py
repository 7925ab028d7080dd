"""`session.diff` and `session.undo`."""

from collections.abc import Callable
from pathlib import Path

import anyio

from shadowd.errors import Failure, explain
from shadowd.jsonbytes import well_formed
from shadowd.protocol.undo import Diff, FileDiff, Undone
from shadowd.runtime import Runtime
from shadowd.store.changes import Change, Edits
from shadowd.store.entries import Entry, UndoEntry
from shadowd.undo import restore
from shadowd.undo.contents import Contents


async def diff(runtime: Runtime, folder: Path, edits: Edits, turn: str | None) -> Diff:
    """What `turn` changed; by default, the turn that `undo` would take back."""
    found, changes = await _changes(edits, turn)
    texts = await runtime.workers.run(restore.diffs, Contents(folder), changes) if changes else []
    files = [
        FileDiff(path=change.path, created=change.before is None, diff=well_formed(text))
        for change, text in zip(changes, texts, strict=True)
    ]
    return Diff(turn=turn or found, files=files)


async def undo(runtime: Runtime, folder: Path, edits: Edits, journal: Callable[[Entry], None]) -> Undone:
    turn, changes = await _changes(edits, None)
    if turn is not None:
        try:
            with anyio.CancelScope(shield=True):  # A client that leaves must not leave half a turn undone.
                await runtime.workers.run(restore.restore, Contents(folder), changes)
                journal(UndoEntry(turn))
        except OSError as error:
            raise Failure(
                f"The undo stopped: {explain(error)}. Undo again to finish it.", "io_error"
            ) from None
    return Undone(turn=turn, files=list(dict.fromkeys(change.path for change in changes)))


async def _changes(edits: Edits, turn: str | None) -> tuple[str | None, list[Change]]:
    turns = [each for each in edits.turns if (each.turn == turn if turn else not each.undone)]
    return await anyio.to_thread.run_sync(restore.latest_changing, turns)
