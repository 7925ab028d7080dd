"""Keeps one database in step with one tree, for as long as that database lasts."""

from collections.abc import Callable
from itertools import filterfalse, islice
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup

from shadowd.index import database, ingest
from shadowd.index.chore import Chore
from shadowd.index.database import Database, IndexLost
from shadowd.index.scan import EMPTY
from shadowd.index.tree import FOLDERS_PER_CALL, Tree, clock, folder_of
from shadowd.processes.workers import WorkerLost, Workers
from shadowd.runtime import Runtime

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Files = dict[str, int]  # Paths, with their sizes.

PASS_FILES = 2000
BATCH_FILES = 500
BATCH_BYTES = 3 * 1024 * 1024
FEW_FILES = 16
MIN_BATCH_FILES = 64  # Fewer take less time than a further worker takes to start.
HEAD_START_SECONDS = 0.1


class Filler:
    def __init__(self, runtime: Runtime, root: Path, tree: Tree, file: Database) -> None:
        self.lost = False
        self.compared_at: int | None = None  # By the tree's clock. All earlier changes are read or queued.
        self.generation = next(clock)
        self.totals = ingest.NO_TOTALS
        self.next_pass = Chore(runtime, self._read_stale)
        self._runtime, self._root, self._tree, self._file = runtime, str(root), tree, file
        self._stale: Files = {}  # Those to read, most urgent first.
        self._batches: list[Files] = []  # Those being read.
        self._counting = anyio.Lock(fast_acquire=True)

    @property
    def backlog(self) -> int:
        return len(self._stale) + sum(map(len, self._batches))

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
        core: Files = {}
        rest: Files = {}
        try:
            await (self._first_check(rest) if first else tree.check.run())
            now, changed = next(clock), first or bool(tree.changed_folders)
            while tree.changed_folders:
                await self._compare(list(islice(tree.changed_folders, FOLDERS_PER_CALL)), core, rest)
        finally:
            if core or rest:  # Later on, a fresh change is more urgent than the backlog.
                self._stale = self._stale | core | rest if first else core | rest | self._stale
        if changed:
            await self._count()
        self.compared_at = now
        if self._stale:
            self.next_pass.start()

    async def _first_check(self, rest: Files) -> None:
        """Listing keeps one processor busy, so the others start on the core. Other files go to `rest`."""
        tree = self._tree
        tree.changed_folders |= dict.fromkeys(tree.listings)
        check = tree.check.start()
        while not await check.ends_within(HEAD_START_SECONDS):
            listed = [folder for folder in tree.changed_folders if folder in tree.listings]
            for at in range(0, len(listed), FOLDERS_PER_CALL):
                await self._compare(listed[at : at + FOLDERS_PER_CALL], self._stale, rest)
            if self._stale:
                self.next_pass.start()
        stored = await self.call(database.read, ingest.stored_folders)
        tree.changed_folders |= {folder: None for folder in stored if folder not in tree.listings}

    async def _compare(self, folders: list[str], core: Files, rest: Files) -> None:
        """Adds each file of these folders that must be read to `core` or to `rest`."""
        tree = self._tree
        listed = {folder: tree.listings.get(folder, EMPTY).files for folder in folders}
        for path, size, is_core in await self.call(ingest.compare, listed):
            (core if is_core else rest)[path] = size
        for folder, files in listed.items():
            if tree.listings.get(folder, EMPTY).files == files:  # Else it has changed yet again.
                del tree.changed_folders[folder]

    async def _count(self) -> None:
        self.generation = next(clock)
        async with self._counting:  # Else an earlier count could overtake a later one.
            self.totals = await self.call(database.read, ingest.totals)

    async def _read_stale(self) -> None:
        """Passes run into each other, so that no core waits. A project that is too large gets only one."""
        bulk, taken, in_this_pass = self._runtime.bulk_workers, 0, 0

        def start_batches(group: TaskGroup) -> None:
            nonlocal taken
            while len(self._batches) < bulk.size and (batch := self._take(self._allowance(taken))):
                taken += len(batch)
                # A few files, as after an edit, do not queue behind the indexing of another project.
                group.start_soon(read, group, batch, bulk if taken > FEW_FILES else self._tree.workers)

        async def read(group: TaskGroup, batch: Files, workers: Workers) -> None:
            nonlocal in_this_pass
            await self._add_listed(batch, workers)
            self._batches.remove(batch)
            start_batches(group)
            in_this_pass += len(batch)
            if self._batches and not self._tree.oversized and in_this_pass + BATCH_FILES > PASS_FILES:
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
            while self._batches:
                self._stale = self._batches.pop() | self._stale

    def _allowance(self, taken: int) -> int:
        """How many more files may be read."""
        limit = max(PASS_FILES - taken, 0) if self._tree.oversized else len(self._stale)
        return 0 if self.lost else min(len(self._stale), limit)

    def _take(self, allowance: int) -> Files:
        """A large batch is cheaper to store, but every core should get a part of what is left."""
        share = max(MIN_BATCH_FILES, allowance // self._runtime.bulk_workers.size)
        batch, total = {}, 0
        for path in list(islice(self._stale, min(allowance, share, BATCH_FILES))):
            batch[path] = self._stale.pop(path)
            if (total := total + batch[path]) >= BATCH_BYTES:
                break
        if batch:
            self._batches.append(batch)
        return batch

    async def _add_listed(self, batch: Files, workers: Workers) -> None:
        """A file may come to be ignored while it waits, or while it is read."""
        paths = list(filter(self._tree.has, batch))
        await self._add(paths, workers)
        if unlisted := list(filterfalse(self._tree.has, paths)):
            await self.call(ingest.remove, unlisted, on=workers)
            self._tree.changed_folders |= dict.fromkeys(map(folder_of, unlisted))  # In case it is back.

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
