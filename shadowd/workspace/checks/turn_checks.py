"""One turn's checks: waiting for each as long as is allowed, and keeping those that are not done by then."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from shadowd.lsp.problems import Problem
from shadowd.lsp.recipes.table import recipe_for
from shadowd.service import Caller
from shadowd.workspace.checks.edit_check import EditCheck
from shadowd.workspace.checks.edit_report import ReportFormatter

MAX_FILES_PER_CHECK = 32  # With one batch of other files, as many as a server holds open.


@dataclass
class PendingCheck:
    """A check, and what the model has already heard of it."""

    check: EditCheck
    reported: Counter[tuple[Path, str]] = field(default_factory=Counter)
    calls_reported: bool = False

    def unreported_errors(self) -> list[Problem]:
        seen: Counter[tuple[Path, str]] = Counter()
        unreported = []
        for error in self.check.errors:
            seen[key := (error.path, error.message)] += 1
            if seen[key] > self.reported[key]:
                unreported.append(error)
        self.reported |= seen
        return unreported


class TurnChecks:
    """Starts a check for each edit, and reports on those that end late."""

    def __init__(self, caller: Caller, pending: dict[tuple[Path, str], PendingCheck]) -> None:
        self._caller = caller
        self._format = ReportFormatter(caller.cwd)
        self._pending = pending

    async def after_edit(self, path: Path, old: str, deadline: float) -> str:
        """An earlier check that is still pending joins this one, so no error is reported after its fix."""
        recipe = recipe_for(path)
        key = self._caller.cwd, recipe.language if recipe else path.suffix
        earlier = self._pending.pop(key, None)
        texts = dict(earlier.check.old) if earlier else {}
        texts[path] = texts.pop(path, old)
        dropped = list(texts)[:-MAX_FILES_PER_CHECK]
        check = EditCheck(self._caller, {each: texts[each] for each in texts if each not in dropped})
        check.caveats |= dict.fromkeys(dropped, "too many edits came before the server answered")
        pending = self._pending[key] = PendingCheck(check)
        if earlier:
            earlier.check.cancel()
            pending.reported = earlier.reported
        self._caller.runtime.start_soon(check.run)
        with anyio.CancelScope(deadline=deadline):
            await check.done.wait()
        if check.done.is_set() and self._pending.get(key) is pending:
            del self._pending[key]
        return "\n".join([*self._notes(pending), *self._format.errors(pending.unreported_errors())])

    def late_report(self) -> str:
        lines, errors = [], []
        for key, pending in list(self._pending.items()):
            if not pending.check.done.is_set():
                continue
            del self._pending[key]
            edited = self._format.files(pending.check.old)
            if pending.check.is_stale():
                lines.append(f"Files have changed since the check of {edited} began: use get_diagnostics.")
                continue
            found = pending.unreported_errors()
            outcome = "." if found or pending.check.unchecked else ", and found nothing more."
            lines += [f"The earlier check of {edited} has ended{outcome}", *self._notes(pending)]
            errors += found
        return "\n".join([*lines, *self._format.errors(errors)])

    def _notes(self, pending: PendingCheck) -> list[str]:
        calls = None if pending.calls_reported else pending.check.users.calls
        pending.calls_reported |= calls is not None
        return [*self._format.callers(calls or {}), *self._format.limits(pending.check)]
