"""The check that follows an edit. It runs by itself, and its findings so far can be read at any time."""

from collections.abc import Collection, Mapping
from pathlib import Path

import anyio

from shadowd.errors import Failure, explain
from shadowd.files.stamp import Stamp, stamp_at
from shadowd.lsp.comparison import Comparison
from shadowd.lsp.problems import Problem
from shadowd.lsp.sources import read_source
from shadowd.service import Caller
from shadowd.workspace.checks.callers import Users, users_of
from shadowd.workspace.checks.syntax_check import PARSE_SECONDS, Impact, impact_of
from shadowd.workspace.servers import batches, server_for

MAX_CHECK_SECONDS = 300


class EditCheck:
    """The check of one or more edits in one language."""

    def __init__(self, caller: Caller, old: Mapping[Path, str]) -> None:
        """`old` has the earlier text of each edited file. They share a language, and the latest is last."""
        self.old = old
        self.latest = list(old)[-1]
        self.errors: list[Problem] = []
        self.caveats: dict[Path, str] = {}
        self.unchecked: str | None = None  # Completes "could not be checked".
        self.users = Users()
        self.edited_files_done = False
        self.done = anyio.Event()
        self._caller = caller
        self._impacts: dict[Path, Impact] = {}
        self._parsed = anyio.Event()
        self._users_known = anyio.Event()
        self._stamps: dict[Path, Stamp | None] = {}
        self._scope = anyio.move_on_after(MAX_CHECK_SECONDS)

    async def run(self) -> None:
        self._stamp(self.old)
        try:
            with self._scope:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._find_users)
                    await self._check()
            if self._scope.cancelled_caught:
                self.unchecked = f": the check took more than {MAX_CHECK_SECONDS} s"
        except Exception as error:
            self.unchecked = f": {explain(error)}"
        finally:
            self.done.set()

    def cancel(self) -> None:
        self._scope.cancel()

    def is_stale(self) -> bool:
        """Whether a file that the findings are about has changed since it was checked."""
        about = {*self.old, *(error.path for error in self.errors)}
        return any(stamp_at(path) != self._stamps.get(path) for path in about)

    async def _check(self) -> None:
        try:
            await self._ask_server()
        except* Failure as failures:
            extent = " against other files"
            if not self.edited_files_done:
                self.errors += await self._syntax_errors(self.old)
                extent = " beyond syntax" if self._impacts else ""
            self.unchecked, self.edited_files_done = f"{extent}: {explain(failures)}", True

    async def _ask_server(self) -> None:
        async with server_for(self._caller, self.latest, self.old) as client:
            comparison = await Comparison.begin(client, self.old)
            spreads = any(map(client.recipe.affects_others, self.old))
            open_files = [
                path for path in reversed(client.documents.open) if spreads and path not in self.old
            ]
            await self._compare(comparison, list(self.old))
            self.edited_files_done = True
            await self._users_known.wait()
            for batch in batches(list(dict.fromkeys([*self.users.files, *open_files]))) if spreads else ():
                await self._compare(comparison, batch)

    async def _compare(self, comparison: Comparison, paths: list[Path]) -> None:
        self._stamp(paths)
        for path, report in (await comparison.new_errors(paths)).items():
            self.errors += report.errors if report.answered else await self._syntax_errors([path])
            # That some other file is outside the build is no news about this edit.
            if report.caveat and (path in self.old or not report.answered):
                self.caveats[path] = report.caveat

    async def _syntax_errors(self, paths: Collection[Path]) -> list[Problem]:
        await self._parsed.wait()
        return [
            error for path in paths if path in self._impacts for error in self._impacts[path].syntax_errors
        ]

    async def _find_users(self) -> None:
        try:
            await self._parse()
            self.users = await users_of(self._caller, self._impacts, self.latest)
        except Exception as error:
            self.users = Users(caveat=f"Callers could not be checked: {explain(error)}")
        self._parsed.set()
        self._users_known.set()

    async def _parse(self) -> None:
        workers = self._caller.runtime.workers
        for path, old in self.old.items():
            try:
                new = await anyio.to_thread.run_sync(read_source, path)
            except (Failure, OSError) as error:
                self.caveats[path] = explain(error)
            else:
                self._impacts[path] = await workers.run(impact_of, path, old, new, timeout=PARSE_SECONDS)
        self._parsed.set()

    def _stamp(self, paths: Collection[Path]) -> None:
        self._stamps = {path: stamp_at(path) for path in paths} | self._stamps
