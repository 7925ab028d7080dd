"""One project's chunks as vectors: finding the nearest, and making those that are missing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import anyio
from anyio import to_thread

from shadowd.embeddings.engine import Engine
from shadowd.embeddings.launch import Launch, launch_for
from shadowd.embeddings.models import InstalledModel
from shadowd.embeddings.store import MAX_VECTORS
from shadowd.embeddings.table import Rows, VectorTable
from shadowd.errors import explain
from shadowd.index import chunks
from shadowd.index.index import Index
from shadowd.service import Caller
from shadowd.workspace.semantic.fusion import Nearest
from shadowd.workspace.semantic.loader import Coverage

BATCHES_PER_ROUND = 16  # Between rounds, edits and a changed configuration are taken in.


@dataclass(frozen=True)
class _Listed:
    """Chunks by position, the most important first."""

    generation: int
    ids: Sequence[int]
    digests: Sequence[bytes]
    rows: Rows
    total: int


class ProjectVectors:
    def __init__(self, engine: Engine, index: Index) -> None:
        self.error: str | None = None  # Why the last filling stopped short.
        self._engine, self._index = engine, index
        self._listed = WeakKeyDictionary[VectorTable, _Listed]()  # Goes when an idle engine drops its table.
        self._filling: anyio.CancelScope | None = None
        self._failures = Counter[
            bytes
        ]()  # By digest. Those that failed go last, in case they were the cause.

    @property
    def filling(self) -> bool:
        return self._filling is not None

    async def nearest(self, model: InstalledModel, query: bytes, within: str, limit: int) -> Nearest:
        table, listed = await self._list(model, within)
        positions = await to_thread.run_sync(table.nearest, listed.rows, query, limit)
        embedded = len(listed.rows) - len(table.missing(listed.rows))
        return Nearest(await self._load(listed, positions), table.has, embedded, listed.total)

    async def coverage(self, model: InstalledModel) -> Coverage:
        """Counts without loading any vector."""
        listing = await self._index.read(chunks.listing, MAX_VECTORS)
        digests = _split(listing.digests)
        known = await to_thread.run_sync(self._engine.store.known, model.fingerprint, digests)
        return Coverage(embedded=sum(map(known.__contains__, digests)), chunks=listing.total)

    def start_filling(self, caller: Caller) -> anyio.Event:
        """Embeds what is missing in the background. The event is set when that ends, for whatever reason."""
        self.stop_filling()
        self._filling, ended = anyio.CancelScope(), anyio.Event()
        caller.runtime.start_soon(self._fill, caller, self._filling, ended)
        return ended

    def stop_filling(self) -> None:
        if self._filling:
            self._filling.cancel()
        self._filling = self.error = None

    async def _fill(self, caller: Caller, scope: anyio.CancelScope, ended: anyio.Event) -> None:
        try:
            with scope:
                await self._wait_for_index()
                while await self._fill_round(launch_for(caller)):
                    pass
                self._failures.clear()
        except Exception as error:
            self.error = explain(error)
        finally:
            if self._filling is scope:
                self._filling = None
            ended.set()

    async def _wait_for_index(self) -> None:
        """Only a whole index knows which files matter most. One that is too large is taken as it stands."""
        if not self._index.state().complete:
            await self._index.refresh()
            if not self._index.tree.oversized:
                await self._index.fill()

    async def _fill_round(self, launch: Launch) -> bool:
        """Embeds the most important chunks that have no vector, and tells whether there were any."""
        engine = self._engine
        table, listed = await self._list(launch.model)
        count = BATCHES_PER_ROUND * engine.batch_size
        positions = table.missing(listed.rows)[: count + len(self._failures)].tolist()
        positions.sort(key=lambda at: self._failures[listed.digests[at]])
        texts = {chunk.digest: chunk.text for chunk in await self._load(listed, positions[:count])}
        digests = list(texts)
        while batch := digests[: engine.batch_size]:
            del digests[: len(batch)]
            try:
                await engine.embed_batch(launch, table, {digest: texts[digest] for digest in batch})
            except Exception:
                self._failures.update(batch)
                raise
        if texts:
            await to_thread.run_sync(engine.store.trim, table.model, listed.digests)
        return bool(texts)

    async def _list(self, model: InstalledModel, within: str = "") -> tuple[VectorTable, _Listed]:
        generation, table = self._index.generation, self._engine.table_of(model)
        if not within and table and (listed := self._listed.get(table)) and listed.generation == generation:
            return table, listed
        listing = await self._index.read(chunks.listing, MAX_VECTORS, within)
        digests = _split(listing.digests)
        table, rows = await self._engine.place(model, digests)
        listed = _Listed(generation, listing.ids, digests, rows, listing.total)
        if not within:
            self._listed[table] = listed
        return table, listed

    async def _load(self, listed: _Listed, positions: Sequence[int]) -> list[chunks.Chunk]:
        """Without those that have changed since they were listed."""
        expected = {listed.ids[at]: listed.digests[at] for at in positions}
        found = await self._index.read(chunks.load, list(expected)) if expected else []
        return [chunk for chunk in found if chunk.digest == expected[chunk.id]]


def _split(digests: bytes) -> list[bytes]:
    return [digests[at : at + chunks.DIGEST_BYTES] for at in range(0, len(digests), chunks.DIGEST_BYTES)]
