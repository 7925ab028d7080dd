"""A project's files as they are on disk. A rescan lists again only the folders that may have changed."""

import os
import time
from collections import deque
from itertools import count, islice, takewhile
from pathlib import Path

from shadowd.files.stamp import Stamp, stamp_at
from shadowd.files.watch import Watcher
from shadowd.index import scan
from shadowd.index.coalesced_task import CoalescedTask
from shadowd.index.languages import language_of
from shadowd.index.scan import EMPTY, IGNORE_FILES, Listing
from shadowd.processes.workers import Workers
from shadowd.runtime import Runtime

MAX_FILES = 250_000
OVERSIZED_REUSE_SECONDS = 60
FOLDERS_PER_CALL = 128  # Keeps the event loop's share of each call to a few milliseconds.
MAX_REMEMBERED_CHANGES = 4096

clock = count(1)  # Shared by all projects, so that a reading from one that was closed is merely old.


class FileTree:
    """A listing of each folder. Folders are relative to the root and end in a slash; the root is ""."""

    def __init__(self, runtime: Runtime, root: Path, focus: str) -> None:
        self.focus = focus
        self.listings: dict[str, Listing] = {}
        self.changed_folders: dict[str, None] = {}  # An ordered set, which the index empties.
        self.files = 0
        self.has_code = False
        self.listed_once = False
        self._entries = 0
        self._runtime, self._root = runtime, os.path.join(root, "")
        self._top = focus and f"{focus}/"
        self._watcher = Watcher(self._root)
        self._unlisted: dict[str, None] = {}
        self._outside: list[object] = []
        self._oversized_until = 0.0
        self._changes: deque[tuple[int, str]] = deque(maxlen=MAX_REMEMBERED_CHANGES)
        self._remembers_from = next(clock)
        self.rescan = CoalescedTask(runtime, self._rescan)

    @property
    def oversized(self) -> bool:
        return self.files > MAX_FILES or self._entries > scan.MAX_ENTRIES

    @property
    def workers(self) -> Workers:
        """A project without code has few questions, so its workers need not linger."""
        return self._runtime.workers if self.has_code else self._runtime.bulk_workers

    def has(self, path: str) -> bool:
        return self.stamp(path) is not None

    def stamp(self, path: str) -> Stamp | None:
        folder, slash, name = path.rpartition("/")
        return self.listings.get(folder + slash, EMPTY).files.get(name)

    def paths(self) -> list[str]:
        return [folder + name for folder, listing in self.listings.items() for name in listing.files]

    async def changes_since(self, cursor: int | None) -> tuple[int, list[str] | None]:
        """The next cursor, and the files made, changed or deleted since this one: None if too many."""
        await self.rescan.run()
        if cursor is None:
            return next(clock), []
        overrun = len(self._changes) == MAX_REMEMBERED_CHANGES and cursor < self._changes[0][0]
        if overrun or cursor < self._remembers_from:
            return next(clock), None
        recent = takewhile(lambda change: change[0] > cursor, reversed(self._changes))
        return next(clock), sorted({path for _, path in recent})

    def close(self) -> None:
        """It can still be checked afterwards, the slow way."""
        self._watcher.close()

    async def _rescan(self) -> None:
        if self.oversized:
            if time.monotonic() < self._oversized_until:
                return
            self._start_over()
        self._unlisted |= dict.fromkeys(sorted(self._watcher.changed()))
        if (outside := self._outside_stamps()) != self._outside:
            self._outside = outside
            self._unlisted |= dict.fromkeys((self._top, *self.listings))
        while self._unlisted and not self.oversized:
            await self._list(list(islice(self._unlisted, FOLDERS_PER_CALL)))
        if self.oversized:
            self._oversized_until = time.monotonic() + OVERSIZED_REUSE_SECONDS
            self._watcher.close()
        self.listed_once = True

    def _start_over(self) -> None:
        self.changed_folders |= dict.fromkeys(self.listings)
        self.listings, self.files, self._entries, self.listed_once = {}, 0, 0, False
        self._unlisted, self._outside, self._remembers_from = {}, [], next(clock)
        self._watcher = Watcher(self._root)

    def _outside_stamps(self) -> list[object]:
        """What matters but is not watched: which folder is the top, and the ignore files outside it."""
        top = self._root + self._top
        above = [top[: at + 1] for at, character in enumerate(top[:-1]) if character == "/"]
        ignore_files = [folder + name for folder in above for name in IGNORE_FILES]
        stamps = map(stamp_at, (*ignore_files, f"{self._root}.git/info/exclude"))
        return [top, (stamp := stamp_at(top)) and stamp.inode, *stamps]

    async def _list(self, folders: list[str]) -> None:
        for folder in folders:
            self._watcher.watch(folder)
        listings = await self.workers.run(scan.list_folders, self._root, self._top, folders)
        for folder, listing in zip(folders, listings, strict=True):
            if folder in self._unlisted:  # Else its parent, listed just before, no longer has it.
                del self._unlisted[folder]
                self._record(folder, listing)

    def _record(self, folder: str, listing: Listing) -> None:
        old = self.listings.get(folder, EMPTY)
        self.listings[folder] = listing
        self._entries += listing.entries - old.entries
        if listing.files != old.files or old is EMPTY:
            self.files += len(listing.files) - len(old.files)
            self.changed_folders[folder] = None
            self.has_code = self.has_code or any(map(language_of, listing.files))
            if self.listed_once:
                names = {name for name, _ in listing.files.items() ^ old.files.items()}
                self._changes.extend((next(clock), folder + name) for name in names)
        for name in old.folders.keys() - listing.folders.keys():
            self._drop(f"{folder}{name}/")
        for name, inode in sorted(listing.folders.items()):
            if inode != old.folders.get(name):
                self._unlisted[f"{folder}{name}/"] = None
        if listing.rules != old.rules and old is not EMPTY:
            self._unlisted |= {
                known: None for known in self.listings if known.startswith(folder) and known != folder
            }

    def _drop(self, folder: str) -> None:
        self._unlisted.pop(folder, None)
        self._watcher.forget(folder)
        if folder in self.listings:
            self._record(folder, EMPTY)
            del self.listings[folder]
