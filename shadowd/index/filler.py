"""Keeps one database in step with one tree, for as long as that database lasts."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import anyio

from shadowd.index import database, ingest
from shadowd.index.chore import Chore
from shadowd.index.database import Database, IndexLost
from shadowd.index.scan import EMPTY
from shadowd.index.tree import FOLDERS_PER_CALL, Tree, clock
from shadowd.processes.workers import WorkerLost, Workers
from shadowd.runtime import Runtime

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

PASS_FILES = 2000
BATCH_FILES = 500
BATCH_BYTES = 3 * 1024 * 1024
FEW_FILES = 16


class Filler:
    def __init__(self, runtime: Runtime, root: Path, tree: Tree, file: Database) -> None:
        self.lost = False
        self.compared_at: int | None = None  # By the tree's clock. All earlier changes are read or queued.
        self.generation = next(clock)
        self.totals = ingest.NO_TOTALS
        self.next_pass = Chore(runtime, self._read_stale)
        self._runtime, self._root, self._tree, self._file = runtime, str(root), tree, file
        self._stale: dict[str, int] = {}  # The files to read, most urgent first, with their sizes.
        self._reading = 0

    @property
    def backlog(self) -> int:
        return len(self._stale) + self._reading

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

    async def compare(self) -> None:
        """Finds out which files of the tree's changed folders must be read, and starts on them."""
        tree, now = self._tree, next(clock)
        if not self.compared_at:
            stored = await self.call(database.read, ingest.stored_folders)
            tree.changed_folders |= dict.fromkeys((*tree.listings, *stored))
        if tree.changed_folders:
            await self._queue_stale()
            await self._count()
        self.compared_at = now
        if self._stale:
            self.next_pass.start()

    async def _queue_stale(self) -> None:
        tree = self._tree
        core: dict[str, int] = {}
        rest: dict[str, int] = {}
        try:
            while folders := list(islice(tree.changed_folders, FOLDERS_PER_CALL)):
                listed = {folder: tree.listings.get(folder, EMPTY).files for folder in folders}
                for path, size, is_core in await self.call(ingest.compare, listed):
                    (core if is_core else rest)[path] = size
                for folder, files in listed.items():
                    if tree.listings.get(folder, EMPTY).files == files:  # Else it has changed yet again.
                        del tree.changed_folders[folder]
        finally:
            if core or rest:
                self._stale = core | rest | self._stale

    async def _count(self) -> None:
        self.generation = next(clock)
        self.totals = await self.call(database.read, ingest.totals)

    async def _read_stale(self) -> None:
        """Passes run into each other, so that no core waits. A project that is too large gets only one."""
        if self.lost or not self._stale:
            return
        one_pass = self._tree.oversized
        allowance = min(PASS_FILES, len(self._stale)) if one_pass else len(self._stale)
        # A few files, as after an edit, do not queue behind the indexing of another project.
        workers = self._tree.workers if allowance <= FEW_FILES else self._runtime.bulk_workers
        in_this_pass = 0

        async def lane() -> None:
            nonlocal allowance, in_this_pass
            while not self.lost and (batch := self._take(allowance)):
                allowance -= len(batch)
                await self._read(batch, workers)
                in_this_pass += len(batch)
                if allowance and not one_pass and in_this_pass + BATCH_FILES > PASS_FILES:
                    in_this_pass = 0
                    await self._count()
                    self.next_pass.release_waiters()

        try:
            async with anyio.create_task_group() as lanes:
                for _ in range(self._runtime.bulk_workers.size):
                    lanes.start_soon(lane)
            await self._count()
        except* IndexLost:
            pass  # The next question starts over.
        if self._stale and not self._tree.oversized:
            self.next_pass.start()

    def _take(self, allowance: int) -> dict[str, int]:
        """A large batch is cheaper to store, but every core should get a part of what is left."""
        share = max(FEW_FILES, allowance // self._runtime.bulk_workers.size)
        batch, total = {}, 0
        for path in list(islice(self._stale, min(allowance, share, BATCH_FILES))):
            batch[path] = self._stale.pop(path)
            if (total := total + batch[path]) >= BATCH_BYTES:
                break
        return batch

    async def _read(self, batch: dict[str, int], workers: Workers) -> None:
        self._reading += len(batch)
        try:
            await self._add(list(batch), workers)
        except BaseException:
            self._stale = batch | self._stale
            raise
        finally:
            self._reading -= len(batch)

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
