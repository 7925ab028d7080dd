"""The words that a check adds to a tool's result."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from shadowd.lsp.problems import Location, Problem
from shadowd.workspace.checks.edit_check import EditCheck

MAX_ERRORS_SHOWN = 12
MAX_CALLS_SHOWN = 8
MAX_FILES_NAMED = 4
MAX_CALL_CHARS = 120


class ReportFormatter:
    """Words a check's findings, with paths relative to the working folder."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd.resolve()

    def files(self, paths: Iterable[Path]) -> str:
        names = [os.path.relpath(path, self._cwd) for path in paths]
        more = f" and {len(names) - MAX_FILES_NAMED} more" if len(names) > MAX_FILES_NAMED else ""
        return ", ".join(names[:MAX_FILES_NAMED]) + more

    def callers(self, calls: Mapping[str, Sequence[Location]]) -> list[str]:
        lines = []
        for name, found in calls.items():
            if found:
                lines.append(f"Callers of {name}, whose signature changed (matched by name):")
                each = [
                    f"{self.files([call.path])}:{call.line}: {call.text[:MAX_CALL_CHARS]}" for call in found
                ]
                lines += _listed(each, MAX_CALLS_SHOWN)
        return lines

    def limits(self, check: EditCheck) -> list[str]:
        """What the check has not covered."""
        edited = self.files(check.old)
        lines = [f"{edited} could not be checked{check.unchecked.rstrip('.')}."] if check.unchecked else []
        for caveat in list(dict.fromkeys(check.caveats.values()))[:MAX_FILES_NAMED]:
            files = self.files(path for path in check.caveats if check.caveats[path] == caveat)
            lines.append(f"{files} could not be checked in full: {caveat.rstrip('.')}.")
        if check.users.caveat and not check.unchecked:
            lines.append(check.users.caveat)
        if not check.done.is_set():
            subject = f"files that use {edited}" if check.edited_files_done else edited
            lines.append(
                f"The check of {subject} is pending: a later result or get_diagnostics will have it."
            )
        return lines

    def errors(self, errors: Sequence[Problem]) -> list[str]:
        lines = [f"{self.files([each.path])}:{each.line}:{each.column}: {each.message}" for each in errors]
        return ["New errors:", *_listed(lines, MAX_ERRORS_SHOWN)] if lines else []


def _listed(lines: list[str], limit: int) -> list[str]:
    rest = [f"({len(lines) - limit} more not shown)"] if len(lines) > limit else []
    return [f"  {line}" for line in (*lines[:limit], *rest)]
