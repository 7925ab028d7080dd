"""Has servers look at the files that a turn reads, so that its edits find them warm."""

from pathlib import Path

import anyio

from shadowd.errors import Failure
from shadowd.lsp.recipes.table import recipe_for
from shadowd.service import Caller

PAUSE_SECONDS = 0.05  # By then the step's request has left, and the model is at work.
MAX_WAITING_FILES = 48


class WarmUp:
    """Opens the files that were read, once the reads pause, so that no step waits for it."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._waiting: dict[Path, str] = {}  # With their languages. The latest is last.
        self._unserved: set[str] = set()
        self._pause: anyio.CancelScope | None = None

    def note(self, path: Path) -> None:
        recipe = recipe_for(path)
        if recipe is None or recipe.language in self._unserved:
            return
        self._waiting[path] = self._waiting.pop(path, recipe.language)
        if len(self._waiting) > MAX_WAITING_FILES:
            del self._waiting[next(iter(self._waiting))]
        if self._pause is None:
            self._pause = anyio.CancelScope()
            self._caller.runtime.start_soon(self._start_after, self._pause)
        self._pause.deadline = anyio.current_time() + PAUSE_SECONDS

    def start(self) -> None:
        """Before an edit, whose check has to cover the files that were read."""
        waiting, self._waiting = self._waiting, {}
        for language in set(waiting.values()):
            paths = [path for path in waiting if waiting[path] == language]
            self._caller.runtime.start_soon(self._open, language, paths)

    async def _start_after(self, pause: anyio.CancelScope) -> None:
        with pause:
            await anyio.sleep_forever()
        self._pause = None
        self.start()

    async def _open(self, language: str, paths: list[Path]) -> None:
        from shadowd.workspace.servers import open_files

        try:
            if self._caller.runtime.settings().code_intel.diagnostics_on_edit:
                await open_files(self._caller, paths)
        except Failure as failure:  # The next edit will meet it too, and say so.
            if failure.code == "not_found":
                self._unserved.add(language)
