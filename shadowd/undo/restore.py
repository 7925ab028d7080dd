"""Showing and taking back one turn's changes. This runs in a worker."""

import os
from dataclasses import replace
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files import swap
from shadowd.files.diffs import LineDiff
from shadowd.files.reader import require_writable
from shadowd.store.changes import Change, TurnEdits
from shadowd.undo.contents import Contents, current_version, version_of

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
            earlier = runs.pop()
            change = replace(change, before=earlier.before, folders=earlier.folders)
        if change.before != change.after:
            runs.append(change)
    return [change for runs in by_path.values() for change in runs]


def diffs(contents: Contents, changes: list[Change]) -> list[str]:
    def text(version: str) -> str:
        kept = contents.text(version)
        if kept is None:
            raise Failure(f"The kept copy {contents.folder / version} is missing.", "io_error")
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


def restore(contents: Contents, changes: list[Change]) -> None:
    """Checks every file before it touches one. A file already restored is passed over, so it can be rerun."""
    runs: dict[Path, list[Change]] = {}
    for change in changes:
        runs.setdefault(Path(change.path), []).append(change)
    now = {path: current_version(path) for path in runs}
    due = {path: runs[path][0].before for path in runs if now[path] != runs[path][0].before}
    if conflicts := [str(path) for path in due if not _as_left(contents, runs[path], now[path])]:
        raise Failure(
            f"Nothing was undone, because something else has since changed {', '.join(conflicts)}. "
            "Take that change back first, or revert by hand from the turn's diff.",
            "conflict",
        )
    for path, before in due.items():
        if before is not None:
            require_writable(path)
            contents.exact(before, path.read_bytes())
    for path, before in due.items():
        data = path.read_bytes()
        if version_of(data) != now[path]:
            raise Failure(f"{path} changed during the undo, which stopped there.", "conflict")
        if before is None:
            swap.remove(path, data)
        else:
            swap.replace(path, data, contents.exact(before, data))
    swap.remove_empty([Path(folder) for change in changes for folder in change.folders])


def _as_left(contents: Contents, runs: list[Change], now: str | None) -> bool:
    change, path = runs[0], Path(runs[0].path)
    # With several runs, the earliest bytes would also wipe out the other change that came between them.
    if len(runs) > 1 or os.path.realpath(path) != change.path:
        return False
    if now == change.after:
        return True
    if change.confirmed or change.replaced is None or not path.is_file():
        return False
    data = path.read_bytes()
    old, new = contents.exact(change.replaced, data), contents.exact(change.after, data)
    return swap.is_half_rewritten(data, old, new)
