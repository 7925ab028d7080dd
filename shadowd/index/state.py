"""How far an index has got, and the line that says so."""

from typing import NamedTuple

from shadowd.index.filler import Filler
from shadowd.index.ingest import NO_TOTALS
from shadowd.index.tree import Tree

PROBLEMS_IN_A_NOTE = 3


class State(NamedTuple):
    files_found: int
    files_indexed: int
    complete: bool
    size_bytes: int
    focus: str | None
    skipped: dict[str, str]  # Each path with the reason.
    note: str | None


def describe(tree: Tree, filler: Filler | None, checked: bool, size_bytes: int) -> State:
    """`checked` is whether the latest check for changes had time to finish."""
    totals = filler.totals if filler else NO_TOTALS
    found = max(tree.files - totals.left_out, totals.indexed)
    # The totals are counted once a pass, and progress is shown more often.
    backlog = filler.backlog if filler and filler.compared_at else 0
    indexed = max(found - backlog, 0) if backlog else totals.indexed
    if tree.oversized:
        lack = "The project is too large to index whole. Choose a folder with `shadow index --focus DIR`."
    elif filler is None or filler.lost:
        lack = "There is no index yet. It is built on first use, or by `shadow index`."
    elif filler.backlog:
        lack = f"The index is still filling ({indexed:,} of {found:,} files), so results may be missing."
    elif not (checked and filler.compared_at):
        lack = "The check for changed files has not finished, so recent changes may be missing."
    else:
        lack = ""
    notes = (lack, tree.focus and f"Only {tree.focus}/ is indexed.", _skipped(totals.problems))
    note = " ".join(filter(None, notes)) or None
    return State(found, indexed, not lack, size_bytes, tree.focus or None, totals.problems, note)


def _skipped(problems: dict[str, str]) -> str:
    named = [f"{path} ({why})" for path, why in problems.items()][:PROBLEMS_IN_A_NOTE]
    return f"Skipped: {', '.join(named)}{' and more' * (len(problems) > len(named))}." if named else ""
