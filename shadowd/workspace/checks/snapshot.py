"""The texts of a project's source files, kept so that it is known what a command found before it ran."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from shadowd.errors import Failure
from shadowd.files.stamp import Stamp
from shadowd.index.coalesced_task import CoalescedTask
from shadowd.index.index import Index
from shadowd.index.tree import FileTree
from shadowd.lsp.recipes.table import language_for
from shadowd.lsp.sources import read_compressed
from shadowd.runtime import Runtime
from shadowd.service import Caller
from shadowd.workspace.checks.grammars import grammar_of, is_code
from shadowd.workspace.registry import index_for

MAX_BYTES = 256 * 1024 * 1024  # Of text, which takes about a quarter of that in memory.
MAX_DATA_FILE_BYTES = 256 * 1024  # A larger JSON or XML file is seldom written by hand.
FILES_PER_CALL = 500


class Source(NamedTuple):
    """One file in a snapshot."""

    stamp: Stamp
    compressed: bytes | None  # None if it could not be read, or there was no room.

    def text(self) -> str | Failure:
        if self.compressed is None:
            return Failure("its earlier text is not known, as it or the project is too large")
        return zlib.decompress(self.compressed).decode()


Sources = Mapping[str, Source]  # By path from the project's root.


class Snapshot:
    """One project's sources. `files` is replaced when one changes, so an earlier value stays as it was."""

    def __init__(self, runtime: Runtime, root: Path, tree: FileTree) -> None:
        self.files: Sources = {}
        self.refresh = CoalescedTask(runtime, self._refresh)
        self._runtime, self._root, self.tree = runtime, root, tree
        self._cursor: int | None = None
        self._extensions: set[str] = set()

    async def _refresh(self) -> None:
        tree, servers = self.tree, self._runtime.settings().code_intel.servers
        cursor, changed = await tree.changes_since(self._cursor)
        if tree.oversized:
            raise Failure("the project is too large; choose a folder with `shadow index --focus DIR`")
        extensions = {suffix for server in servers.values() for suffix in server.extensions}
        if changed is None or self._cursor is None or extensions != self._extensions:
            changed = list({*self.files, *tree.paths()})
        stamps = {
            file: tree.stamp(file)
            for file in changed
            if grammar_of(path := Path(file)) or language_for(path, servers)
            if file not in self.files or self.files[file].stamp != tree.stamp(file)
        }
        if stamps:
            kept = {file: source for file, source in self.files.items() if file not in stamps}
            room = MAX_BYTES - sum(source.stamp.size for source in kept.values() if source.compressed)
            self.files = kept | await self._read(
                {file: stamp for file, stamp in stamps.items() if stamp}, room
            )
        self._cursor, self._extensions = cursor, extensions

    async def _read(self, stamps: dict[str, Stamp], room: int) -> dict[str, Source]:
        code = {file for file in stamps if is_code(Path(file))}
        wanted = []
        for file in sorted(stamps, key=lambda file: file not in code):
            if (size := stamps[file].size) <= room and (file in code or size <= MAX_DATA_FILE_BYTES):
                wanted.append(file)
                room -= size
        texts: dict[str, bytes] = {}
        for start in range(0, len(wanted), FILES_PER_CALL):
            texts |= await self.tree.workers.run(read_compressed, self._root, wanted[start:][:FILES_PER_CALL])
        return {file: Source(stamp, texts.get(file)) for file, stamp in stamps.items()}


_snapshots = WeakKeyDictionary[Index, Snapshot]()  # One goes when its project is closed.


async def current_sources(caller: Caller) -> Sources:
    """Raises a failure if the project is too large. Ceasing to wait leaves the reading to go on."""
    index = await index_for(caller)
    tree = index.tree
    if index not in _snapshots or _snapshots[index].tree is not tree:
        _snapshots[index] = Snapshot(caller.runtime, index.root, tree)
    snapshot = _snapshots[index]
    await snapshot.refresh.run()
    return snapshot.files
