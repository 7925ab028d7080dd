"""Keeps one database in step with one tree, for as long as that database lasts."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup

from shadowd.index import database, ingest
from shadowd.index.backlog import BATCH_FILES, FEW_FILES, Backlog, Batch
from shadowd.index.chore import Chore
from shadowd.index.database import Database, IndexLost
from shadowd.index.scan import EMPTY
from shadowd.index.tree import FOLDERS_PER_CALL, Tree, clock
from shadowd.processes.workers import WorkerLost, Workers
from shadowd.runtime import Runtime

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

PASS_FILES = 2000
HEAD_START_SECONDS = 0.1


class Filler:
    def __init__(self, runtime: Runtime, root: Path, tree: Tree, file: Database) -> None:
        self.lost = False
        self.compared_at: int | None = None  # By the tree's clock. All earlier changes are read or queued.
        self.generation = next(clock)
        self.totals = ingest.NO_TOTALS
        self.next_pass = Chore(runtime, self._read_backlog)
        self._runtime, self._root, self._tree, self._file = runtime, str(root), tree, file
        self._backlog = Backlog()
        self._counting = anyio.Lock(fast_acquire=True)

    @property
    def backlog(self) -> int:
        return len(self._backlog)

    @property
    def working(self) -> bool:
        return not self.lost and (self.backlog > 0 or self.next_pass.busy)

    async def call(
        self, function: Callable[[Database, *Arguments], T], *arguments: *Arguments, on: Workers | None = None
    ) -> T:
        try:
            return await (on or self._tree.workers).run(function, self._file, *arguments)
        except IndexLost:
            self.lost = True
            raise

    async def survey(self) -> None:
        """Has the tree checked, finds out which of its files must be read, and starts on them."""
        tree, first = self._tree, not self.compared_at
        await (self._first_check() if first else tree.check.run())
        now = next(clock)
        if first or tree.changed_folders:
            queue = self._backlog.add if first else self._backlog.add_fresh
            while folders := list(islice(tree.changed_folders, FOLDERS_PER_CALL)):
                queue(await self._compare(folders))
            await self._count()
        self.compared_at, self._backlog.all_found = now, True
        if self._backlog.waiting:
            self.next_pass.start()

    async def _first_check(self) -> None:
        """Listing keeps one processor busy, so the others start on what has been listed."""
        tree = self._tree
        tree.changed_folders |= dict.fromkeys(tree.listings)
        check = tree.check.start()
        while not await check.ends_within(HEAD_START_SECONDS):
            listed = [folder for folder in tree.changed_folders if folder in tree.listings]
            for at in range(0, len(listed), FOLDERS_PER_CALL):
                self._backlog.add(await self._compare(listed[at : at + FOLDERS_PER_CALL]))
            if self._backlog.waiting:
                self.next_pass.start()
        stored = await self.call(database.read, ingest.stored_folders)
        tree.changed_folders |= {folder: None for folder in stored if folder not in tree.listings}

    async def _compare(self, folders: list[str]) -> list[ingest.Stale]:
        tree = self._tree
        listed = {folder: tree.listings.get(folder, EMPTY).files for folder in folders}
        stale = await self.call(ingest.compare, listed)
        for folder, files in listed.items():
            if tree.listings.get(folder, EMPTY).files == files:  # Else it has changed yet again.
                del tree.changed_folders[folder]
        return stale

    async def _count(self) -> None:
        self.generation = next(clock)
        async with self._counting:  # Else an earlier count could overtake a later one.
            self.totals = await self.call(database.read, ingest.totals)

    async def _read_backlog(self) -> None:
        """Passes run into each other, so that no core waits, until the project proves to be too large."""
        backlog, bulk = self._backlog, self._runtime.bulk_workers
        taken = in_this_pass = 0

        def start_batches(group: TaskGroup) -> None:
            nonlocal taken
            while len(backlog.being_read) < bulk.size and (allowance := self._allowance(taken)):
                batch = backlog.take(allowance, bulk.size)
                taken += len(batch)
                # A few files, as after an edit, do not queue behind the indexing of another project.
                group.start_soon(read, group, batch, bulk if taken > FEW_FILES else self._tree.workers)

        async def read(group: TaskGroup, batch: Batch, workers: Workers) -> None:
            nonlocal in_this_pass
            await self._add_listed(batch, workers)
            backlog.being_read.remove(batch)
            start_batches(group)
            in_this_pass += len(batch)
            if backlog.being_read and not self._tree.oversized and in_this_pass + BATCH_FILES > PASS_FILES:
                in_this_pass = 0
                await self._count()
                self.next_pass.release_waiters()

        try:
            while self._allowance(taken):
                async with anyio.create_task_group() as group:
                    start_batches(group)
                await self._count()
        except* IndexLost:
            pass  # The next question starts over.
        finally:
            backlog.put_back_unfinished()

    def _allowance(self, taken: int) -> int:
        """How many more files may be read."""
        if self.lost:
            return 0
        if self._tree.oversized:
            return min(self._backlog.waiting, max(PASS_FILES - taken, 0))
        return self._backlog.waiting

    async def _add_listed(self, batch: Batch, workers: Workers) -> None:
        """A file may come to be ignored while it waits or is read, and may even be let in again."""
        has = self._tree.has
        if listed := [file.path for file in batch if has(file.path)]:
            await self._add(listed, workers)
        if unlisted := [file for file in batch if not has(file.path)]:
            await self.call(ingest.remove, [file.path for file in unlisted], on=workers)
            self._backlog.add_fresh([file for file in unlisted if has(file.path)])

    async def _add(self, paths: list[str], workers: Workers) -> None:
        try:
            await self.call(ingest.add, self._root, paths, on=workers)
        except WorkerLost:
            if len(paths) == 1:
                await self.call(
                    ingest.skip, self._root, paths[0], "it hung or crashed the parser", on=workers
                )
            else:
                for path in paths:
                    await self._add([path], workers)
