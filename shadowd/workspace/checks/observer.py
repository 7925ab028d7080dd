"""Code intelligence's view of one turn's reads and edits. What does the work is imported on first need."""

import logging
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from shadowd.errors import Failure, explain
from shadowd.index.languages import language_of
from shadowd.lsp.recipes.table import recipe_for
from shadowd.service import Caller
from shadowd.workspace.checks.warm_up import WarmUp

if TYPE_CHECKING:
    from shadowd.workspace.checks.turn_checks import PendingCheck, TurnChecks

log = logging.getLogger(__name__)

Before = str | Exception | None  # A file's text, or why it could not be read. None if it is not code.
PendingChecks = dict[tuple[Path, str], "PendingCheck"]  # By working folder and language.


class Observer:
    """Hears of a turn's reads and edits, and answers with the errors that the edits caused."""

    def __init__(self, caller: Caller, pending: PendingChecks) -> None:
        """`pending` is the chat's, so that a later turn hears of a check that this one did not see end."""
        self._caller, self._pending = caller, pending
        self._warm_up = WarmUp(caller)

    def on_read(self, path: Path) -> None:
        self._warm_up.note(path)

    async def before_edit(self, path: Path) -> Before:
        """Call it just before the write, and give what it returns to `after_edit`."""
        path = path.resolve()
        if not (recipe_for(path) or language_of(path.name)):
            return None
        self._warm_up.start()
        return await anyio.to_thread.run_sync(_text_or_fault, path)

    async def after_edit(self, path: Path, before: Before) -> str:
        """What to add to the tool's result. It neither raises nor waits past its limit."""
        try:
            return await self._after_edit(path.resolve(), before)
        except Exception as error:
            if not isinstance(error, Failure | OSError):
                log.exception("the check after an edit failed")
            reason = explain(error).rstrip(".")
            return "" if before is None else f"{path.name} could not be checked: {reason}."

    def late_report(self) -> str:
        """What the checks that were left pending have come to since."""
        return self._checks.late_report() if self._pending else ""

    @cached_property
    def _checks(self) -> "TurnChecks":
        from shadowd.workspace.checks.turn_checks import TurnChecks

        return TurnChecks(self._caller, self._pending)

    async def _after_edit(self, path: Path, old: Before) -> str:
        written = anyio.current_time()
        from shadowd.workspace.registry import index_for

        index = await index_for(self._caller)
        try:
            return await self._check(path, old, written)
        finally:  # Not sooner, as indexing would take a core from the server.
            index.note_edit(path)

    async def _check(self, path: Path, old: Before, written: float) -> str:
        if old is None or not (settings := self._caller.runtime.settings().code_intel).diagnostics_on_edit:
            return ""
        if isinstance(old, Exception):
            raise old
        return await self._checks.after_edit(path, old, written + settings.diagnostics_wait_ms / 1000)


def _text_or_fault(path: Path) -> str | Exception:
    from shadowd.lsp.sources import read_source

    try:
        return read_source(path)
    except FileNotFoundError:
        return ""
    except Exception as error:
        return error
