"""Showing and taking back one turn's changes. This runs in a worker."""

import os
from dataclasses import replace
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files import swap
from shadowd.files.diffs import LineDiff
from shadowd.files.regular import require_writable
from shadowd.store.blobs import Blobs, version_of
from shadowd.store.current import current_version
from shadowd.store.edits import Change, TurnEdits

MAX_DIFF_CHARS = 1 << 20


def latest_changing(turns: list[TurnEdits]) -> tuple[str | None, list[Change]]:
    """The last of these turns that changed anything, and what it changed."""
    for turn in reversed(turns):
        if changes := _net(turn.changes):
            return turn.turn, changes
    return None, []


def _net(changes: list[Change]) -> list[Change]:
    """One change for each file, or several where something else changed it in between."""
    by_path: dict[str, list[Change]] = {}
    for change in changes:
        runs = by_path.setdefault(change.path, [])
        if not change.confirmed and current_version(Path(change.path)) == change.before:
            continue
        if runs and runs[-1].after == change.before:
            change = replace(runs.pop(), after=change.after)
        if change.before != change.after:
            runs.append(change)
    return [change for runs in by_path.values() for change in runs]


def diffs(blobs: Blobs, changes: list[Change]) -> list[str]:
    def text(version: str) -> str:
        kept = blobs.text(version)
        if kept is None:
            raise Failure(f"The kept copy {blobs.folder / version} is missing.", "io_error")
        return kept

    return [file_diff(c.path, c.before and text(c.before), text(c.after)) for c in changes]


def file_diff(path: str, old: str | None, new: str) -> str:
    """A unified diff for a person, with line endings as they are in the file."""
    diff = "".join(LineDiff(old or "", new).unified("/dev/null" if old is None else path, path))
    if len(diff) <= MAX_DIFF_CHARS:
        return diff
    cut = diff.rfind("\n", 0, MAX_DIFF_CHARS) + 1
    # With the hash, two diffs that differ only in what is left out are still not equal.
    digest = version_of(diff.encode(errors="surrogatepass"))[:16]
    return f"{diff[:cut]}[… {len(diff) - cut:,} more characters not shown; the diff's hash is {digest}]\n"


def restore(blobs: Blobs, changes: list[Change]) -> None:
    """Checks every file before it touches one. A file already restored is passed over, so it can be rerun."""
    runs: dict[str, list[Change]] = {}
    for change in changes:
        runs.setdefault(change.path, []).append(change)
    due = {path: _state(path, runs[path]) for path in runs}
    if conflicts := [path for path in runs if due[path] == "changed"]:
        raise Failure(
            f"Nothing was undone, because something else has since changed {', '.join(conflicts)}. "
            "Take that change back first, or revert by hand from the turn's diff.",
            "conflict",
        )
    pending = [runs[path][0] for path in runs if due[path] == "as left"]
    for change in pending:
        if change.before is not None:
            require_writable(Path(change.path))
            blobs.exact(change.before, Path(change.path).read_bytes())
    for change in pending:
        _take_back(blobs, change)
    swap.remove_empty([Path(folder) for change in changes for folder in change.folders])


def _state(path: str, runs: list[Change]) -> str:
    now = current_version(Path(path))
    if now == runs[0].before:
        return "restored"
    # With several runs, the earliest bytes would also wipe out the other change that came between them.
    untouched = len(runs) == 1 and now == runs[0].after and os.path.realpath(path) == path
    return "as left" if untouched else "changed"


def _take_back(blobs: Blobs, change: Change) -> None:
    path = Path(change.path)
    now = path.read_bytes()
    if version_of(now) != change.after:
        raise Failure(f"{path} changed during the undo, which stopped there.", "conflict")
    if change.before is None:
        swap.remove(path, now)
    else:
        swap.replace(path, now, blobs.exact(change.before, now))
