"""How far an index has got, and the line that says so."""

from typing import NamedTuple

from shadowd.index.ingest import Totals

MAX_PROBLEMS_NAMED = 20
PROBLEMS_IN_A_NOTE = 3


class Pending(NamedTuple):
    files: int
    checked: bool  # Whether the check for changes finished.
    oversized: bool


class State(NamedTuple):
    files_found: int
    files_indexed: int
    complete: bool
    size_bytes: int
    focus: str | None
    skipped: dict[str, str]  # Each path with the reason.
    note: str | None


def describe(files: int, totals: Totals, pending: Pending, focus: str, size_bytes: int) -> State:
    found = max(files - totals.left_out, 0)
    # The totals are counted once a pass, and progress is shown more often.
    indexed = max(found - pending.files, 0) if pending.files and pending.checked else totals.indexed
    notes = []
    if pending.oversized:
        notes.append(
            "The project is too large to index whole: choose a folder with `shadow index --focus DIR`."
        )
    elif not size_bytes:
        notes.append("There is no index yet: it is built on first use, or by `shadow index`.")
    elif not pending.checked:
        notes.append("The check for changed files has not finished, so recent changes may be missing.")
    elif pending.files:
        notes.append(
            f"The index is still filling ({indexed:,} of {found:,} files), so results may be missing."
        )
    complete = not notes
    if focus:
        notes.append(f"Only {focus}/ is indexed.")
    if totals.problems:
        named = [f"{path} ({why})" for path, why in totals.problems.items()][:PROBLEMS_IN_A_NOTE]
        more = " and more" if len(totals.problems) > len(named) else ""
        notes.append(f"Skipped: {', '.join(named)}{more}.")
    return State(
        found, indexed, complete, size_bytes, focus or None, totals.problems, " ".join(notes) or None
    )
