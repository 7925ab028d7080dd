"""One turn's checks: waiting for each as long as is allowed, and keeping those that are not done by then."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from shadowd.lsp.problems import Problem
from shadowd.lsp.recipes.table import recipe_for
from shadowd.service import Caller
from shadowd.workspace.checks.edit_check import EditCheck
from shadowd.workspace.checks.edit_report import Wording

MAX_FILES_PER_CHECK = 32  # With one batch of other files, as many as a server holds open.


@dataclass
class Followed:
    """A check, and what the model has already heard of it."""

    check: EditCheck
    told: Counter[tuple[Path, str]] = field(default_factory=Counter)
    calls_told: bool = False

    def untold_errors(self) -> list[Problem]:
        seen: Counter[tuple[Path, str]] = Counter()
        unreported = []
        for error in self.check.errors:
            seen[key := (error.path, error.message)] += 1
            if seen[key] > self.told[key]:
                unreported.append(error)
        self.told |= seen
        return unreported


class TurnChecks:
    def __init__(self, caller: Caller, pending: dict[tuple[Path, str], Followed]) -> None:
        self._caller = caller
        self._wording = Wording(caller.cwd)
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
        check.gaps |= dict.fromkeys(dropped, "too many edits came before the server answered")
        followed = self._pending[key] = Followed(check)
        if earlier:
            earlier.check.cancel()
            followed.told = earlier.told
        self._caller.runtime.start_soon(check.run)
        with anyio.CancelScope(deadline=deadline):
            await check.done.wait()
        if check.done.is_set() and self._pending.get(key) is followed:
            del self._pending[key]
        return "\n".join([*self._notes(followed), *self._wording.errors(followed.untold_errors())])

    def late_report(self) -> str:
        lines, errors = [], []
        for key, followed in list(self._pending.items()):
            if not followed.check.done.is_set():
                continue
            del self._pending[key]
            edited = self._wording.files(followed.check.old)
            if followed.check.overtaken():
                lines.append(f"Files have changed since the check of {edited} began: use get_diagnostics.")
                continue
            found = followed.untold_errors()
            outcome = "." if found or followed.check.unchecked else ", and found nothing more."
            lines += [f"The earlier check of {edited} has ended{outcome}", *self._notes(followed)]
            errors += found
        return "\n".join([*lines, *self._wording.errors(errors)])

    def _notes(self, followed: Followed) -> list[str]:
        calls = None if followed.calls_told else followed.check.users.calls
        followed.calls_told |= calls is not None
        return [*self._wording.callers(calls or {}), *self._wording.limits(followed.check)]
