"""One project's index: how long a question waits for it, and what happens when its file is lost."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

from shadowd.index import database
from shadowd.index.chore import Chore
from shadowd.index.database import IndexLost
from shadowd.index.filler import PASS_FILES, Filler
from shadowd.index.languages import language_of
from shadowd.index.location import Location, delete_orphans
from shadowd.index.state import State, describe
from shadowd.index.tree import Tree
from shadowd.runtime import Runtime

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

CHECK_WAIT_SECONDS = 1.0
FIRST_CHECK_WAIT_SECONDS = 5.0  # It lists every folder, and there may be nothing yet to answer from.
PASS_WAIT_SECONDS = 15.0
MAX_RECENT_EDITS = 16


class Index:
    def __init__(self, runtime: Runtime, root: Path, indexes: Path) -> None:
        self.root = root
        self.recent_edits: list[Path] = []
        self._runtime, self._indexes, self._location = runtime, indexes, Location(indexes, root)
        self._tree = Tree(runtime, root, self._location.focus())
        self._filler: Filler | None = None
        self._replacing = anyio.Lock(fast_acquire=True)
        self._survey = Chore(runtime, self._find_changes)

    @property
    def tree(self) -> Tree:
        """Follows the remembered focus, which another daemon may have changed."""
        if (focus := self._location.focus()) != self._tree.focus:
            self._tree.close()
            self._tree = Tree(self._runtime, self.root, focus)
            self._abandon()
        return self._tree

    @property
    def generation(self) -> int:
        """Differs whenever what is stored may have changed."""
        return self._filler.generation if self._filler else 0

    async def ask(
        self, function: Callable[[Connection, *Arguments], T], *arguments: *Arguments
    ) -> tuple[T, State]:
        """`read` after `refresh`, with the state that the answer was given in."""
        state, filler = await self.refresh(), self._filler
        answer = await self.read(function, *arguments)
        return answer, state if self._filler is filler else self.state()

    async def refresh(self) -> State:
        """Takes in what changed on disk. Of a large change it waits for one pass, and the rest goes on."""
        filler = await self._open()
        checked_before = filler.compared_at is not None
        still_filling = filler.backlog > PASS_FILES
        with anyio.move_on_after(CHECK_WAIT_SECONDS if checked_before else FIRST_CHECK_WAIT_SECONDS) as check:
            await self._survey.run()
        filler = self._filler or filler
        if filler.working and not (check.cancelled_caught and checked_before):
            with anyio.move_on_after(CHECK_WAIT_SECONDS if still_filling else PASS_WAIT_SECONDS):
                await filler.next_pass.join()
                while filler.working and filler.backlog <= PASS_FILES:
                    await filler.next_pass.join()
        return self.state(checked=not check.cancelled_caught)

    async def refresh_but_for(self, path: Path) -> State:
        """For a caller who needs nothing of that file: if it alone has changed, it is not read now."""
        tree, filler = self.tree, self._filler
        if filler and filler.compared_at:
            _, changed = await tree.changes_since(filler.compared_at)
            idle = not (filler.lost or filler.working or self._survey.busy)
            if idle and changed is not None and all(self.root / each == path for each in changed):
                return self.state()
        return await self.refresh()

    async def read(self, function: Callable[[Connection, *Arguments], T], *arguments: *Arguments) -> T:
        """Calls `function` with a connection, in a worker. An index that turns out damaged is rebuilt."""
        if self._filler and not self._filler.lost:
            with suppress(IndexLost):
                return await self._filler.call(database.read, function, *arguments)
        await self.refresh()
        return await (await self._open()).call(database.read, function, *arguments)

    async def fill(self) -> None:
        """Returns once every file is in. A project that proves too large gets only one more pass."""
        await self._survey.run()
        while (filler := self._filler) and filler.working:
            await filler.next_pass.join()
            if self._tree.oversized:
                break
            if filler.lost and filler is self._filler:
                await self._survey.run()

    async def status(self) -> State:
        """Builds no index where there is none."""
        with anyio.move_on_after(FIRST_CHECK_WAIT_SECONDS):
            if os.path.exists(self._location.database):
                return await self.refresh()
            self._abandon()
        return self.state(checked=False)

    def state(self, checked: bool = True) -> State:
        return describe(self._tree, self._filler, checked, self._location.size_bytes())

    def note_edit(self, path: Path) -> None:
        """Has the file indexed now rather than at the next question, and makes it weigh more in the map."""
        self.recent_edits = [path, *(each for each in self.recent_edits if each != path)][:MAX_RECENT_EDITS]
        if self._filler or language_of(path.name):
            self._survey.start()

    async def reset(self, focus: str) -> None:
        """Deletes the index. The next one will hold only the folder `focus`, or everything if that is ""."""
        async with self._replacing:
            self._abandon()
            self._location.remember(focus)
            await self.tree.workers.run(database.delete, self._location.database)

    def close(self) -> None:
        self._tree.close()

    def _abandon(self) -> None:
        if self._filler:
            self._filler.lost, self._filler = True, None

    async def _open(self) -> Filler:
        async with self._replacing:
            tree = self.tree
            if self._filler is None or self._filler.lost or not os.path.exists(self._location.database):
                self._abandon()
                self._location.remember(tree.focus)
                await anyio.to_thread.run_sync(delete_orphans, self._indexes)
                file = await self._runtime.workers.run(database.prepare, self._location.database)
                self._filler = Filler(self._runtime, self.root, tree, file)
            return self._filler

    async def _find_changes(self) -> None:
        try:
            await (await self._open()).survey()
        except IndexLost:
            await (await self._open()).survey()
