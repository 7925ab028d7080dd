"""One project's index: keeps the database in step with the files, and puts questions to it."""

import os
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

from shadowd.errors import Failure
from shadowd.index import database, ingest
from shadowd.index.chore import Chore
from shadowd.index.database import Database, IndexLost
from shadowd.index.languages import language_of
from shadowd.index.location import Location, delete_orphans
from shadowd.index.scan import EMPTY
from shadowd.index.state import MAX_PROBLEMS_NAMED, Pending, State, describe
from shadowd.index.tree import FOLDERS_PER_CALL, Tree, clock
from shadowd.processes.workers import WorkerLost, Workers
from shadowd.runtime import Runtime

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

PASS_FILES = 2000
BATCH_FILES = 128
BATCH_BYTES = 512 * 1024
CHECK_WAIT_SECONDS = 1.0
PASS_WAIT_SECONDS = 15.0
MAX_RECENT_EDITS = 16

_NOTHING = ingest.Totals(0, 0, {})


class Index:
    def __init__(self, runtime: Runtime, root: Path, indexes: Path) -> None:
        self.root = root
        self.generation = next(clock)  # Differs whenever what is stored may have changed.
        self.recent_edits: list[Path] = []
        self._runtime, self._indexes, self._location = runtime, indexes, Location(indexes, root)
        self._tree = Tree(runtime, root, self._location.focus())
        self._database: Database | None = None
        self._counted = _NOTHING
        self._stale: dict[str, int] = {}  # The files to read, most urgent first, with their sizes.
        self._reading = 0
        self._survey = Chore(runtime, self._find_stale)
        self._pass = Chore(runtime, self._read_stale)
        self._update = Chore(runtime, self._catch_up)

    @property
    def tree(self) -> Tree:
        """Follows the remembered focus, which another daemon may have changed."""
        if (focus := self._location.focus()) != self._tree.focus:
            self._tree.close()
            self._tree = Tree(self._runtime, self.root, focus)
            self._start_over()
        return self._tree

    async def refresh(self) -> State:
        """Takes in what changed on disk. It waits for one pass at most, and the rest goes on without it."""
        filling = len(self._stale) > PASS_FILES
        in_use = self._database is not None and self._tree.listed_once
        with anyio.move_on_after(CHECK_WAIT_SECONDS if in_use else PASS_WAIT_SECONDS) as checking:
            await self._update.run()
        if self._stale or self._pass.busy:
            with anyio.move_on_after(CHECK_WAIT_SECONDS if filling else PASS_WAIT_SECONDS):
                await self._pass.run()
        return self.state(checked=not checking.cancelled_caught)

    async def fill(self) -> None:
        """Returns once every file is in, however long that takes."""
        await self._update.run()
        while self._stale or self._pass.busy:
            await self._pass.run()
            if self._database is None:
                await self._update.run()

    async def read(self, function: Callable[[Connection, *Arguments], T], *arguments: *Arguments) -> T:
        """Calls `function` with a connection, in a worker. An index that turns out damaged is rebuilt."""
        try:
            return await self._read(function, *arguments)
        except IndexLost:
            await self.refresh()
        try:
            return await self._read(function, *arguments)
        except IndexLost as error:
            raise Failure(f"The index was lost again as it was rebuilt ({error}). Ask again.") from None

    async def ask(
        self, function: Callable[[Connection, *Arguments], T], *arguments: *Arguments
    ) -> tuple[T, State]:
        """`read` after `refresh`, with the state that the answer was given in."""
        state, used = await self.refresh(), self._database
        answer = await self.read(function, *arguments)
        return answer, state if self._database is used else self.state()

    def note_edit(self, path: Path) -> None:
        """Has the file indexed now rather than at the next question, and makes it weigh more in the map."""
        self.recent_edits = [path, *(each for each in self.recent_edits if each != path)][:MAX_RECENT_EDITS]
        if self._database or language_of(path.name):
            self._update.start()

    async def status(self) -> State:
        """Checks for changes, but builds nothing."""
        with anyio.move_on_after(PASS_WAIT_SECONDS) as checking:
            await (self._survey if os.path.exists(self._location.database) else self.tree.check).run()
        return self.state(checked=not checking.cancelled_caught)

    def state(self, checked: bool = True) -> State:
        tree = self._tree
        surveyed = checked and self._database is not None
        pending = Pending(len(self._stale) + self._reading, surveyed, tree.oversized)
        return describe(tree.files, self._counted, pending, tree.focus, self._location.size_bytes())

    def set_focus(self, focus: str) -> None:
        self._location.remember(focus)

    async def clear(self) -> None:
        self._start_over()
        await self._tree.workers.run(database.delete, self._location.database)
        self._location.remember("")
        self._start_over()

    def close(self) -> None:
        self._tree.close()

    def _start_over(self) -> None:
        self._database, self._stale, self._counted = None, {}, _NOTHING
        self.generation = next(clock)

    async def _catch_up(self) -> None:
        await self._survey.run()
        if self._stale:
            self._pass.start()

    async def _read(self, function: Callable[[Connection, *Arguments], T], *arguments: *Arguments) -> T:
        return await self._use(self._tree.workers, database.read, function, *arguments)

    async def _use(
        self, workers: Workers, function: Callable[[Database, *Arguments], T], *arguments: *Arguments
    ) -> T:
        if (used := self._database) is None:
            raise IndexLost
        try:
            return await workers.run(function, used, *arguments)
        except IndexLost:
            if self._database is used:
                self._start_over()
            raise

    async def _find_stale(self) -> None:
        try:
            await self._compare()
        except IndexLost:
            await self._compare()

    async def _compare(self) -> None:
        tree = self.tree
        await tree.check.run()
        if not os.path.exists(self._location.database):
            self._start_over()
        if self._database is None:
            await self._open(tree)
        elif not tree.changed_folders:
            return
        core: dict[str, int] = {}
        rest: dict[str, int] = {}
        try:
            while folders := list(islice(tree.changed_folders, FOLDERS_PER_CALL)):
                listed = {folder: tree.listings.get(folder, EMPTY).files for folder in folders}
                for path, size, is_core in await self._use(tree.workers, ingest.compare, listed):
                    (core if is_core else rest)[path] = size
                for folder, files in listed.items():
                    if tree.listings.get(folder, EMPTY).files == files:  # Else it has changed yet again.
                        del tree.changed_folders[folder]
        finally:
            self._stale = core | rest | self._stale
        await self._count()

    async def _open(self, tree: Tree) -> None:
        self._location.remember(tree.focus)
        await anyio.to_thread.run_sync(delete_orphans, self._indexes)
        self._database = await tree.workers.run(database.prepare, self._location.database)
        try:
            tree.changed_folders |= dict.fromkeys((*tree.listings, *await self._read(ingest.stored_folders)))
        except Exception:
            self._start_over()
            raise

    async def _count(self) -> None:
        self.generation = next(clock)
        self._counted = await self._read(ingest.totals, MAX_PROBLEMS_NAMED)

    async def _read_stale(self) -> None:
        """One pass. It asks for the next, except in a project that is too large to index unasked."""
        if not self._stale:
            return
        budget = PASS_FILES
        # A few files, as after an edit, do not queue behind the indexing of another project.
        workers = self._tree.workers if len(self._stale) <= MAX_RECENT_EDITS else self._runtime.bulk_workers

        async def lane() -> None:
            nonlocal budget
            while batch := self._take(min(budget, BATCH_FILES)):
                budget -= len(batch)
                self._reading += len(batch)
                try:
                    await self._add(workers, list(batch))
                except BaseException:
                    self._stale = batch | self._stale
                    raise
                finally:
                    self._reading -= len(batch)

        try:
            async with anyio.create_task_group() as lanes:
                for _ in range(self._runtime.bulk_workers.size):
                    lanes.start_soon(lane)
            await self._count()
        except* IndexLost:
            self._stale = {}
        if self._stale and not self._tree.oversized:
            self._pass.start()

    def _take(self, limit: int) -> dict[str, int]:
        batch, total = {}, 0
        for path in list(islice(self._stale, limit)):
            batch[path] = self._stale.pop(path)
            if (total := total + batch[path]) >= BATCH_BYTES:
                break
        return batch

    async def _add(self, workers: Workers, paths: list[str]) -> None:
        try:
            await self._use(workers, ingest.add, str(self.root), paths)
        except WorkerLost:
            if len(paths) == 1:
                await self._use(workers, ingest.add, str(self.root), paths, "it hung or crashed the parser")
            else:
                for path in paths:
                    await self._add(workers, [path])
