"""All that projects share to search by meaning: the server, the stored vectors and those in memory."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager

import anyio

from shadowd.embeddings.embedder import Embedder
from shadowd.embeddings.launch import LlamaLaunch
from shadowd.embeddings.models import InstalledModel
from shadowd.embeddings.store import VectorStore
from shadowd.embeddings.table import Rows, VectorTable
from shadowd.runtime import Runtime

# A query waits behind the batch in hand, so batches are sized by time: a few texts on a CPU, many on a GPU.
BATCH_SECONDS = 0.4
MAX_BATCH = 64


class EmbeddingEngine:
    """Makes vectors in batches, and holds the table of them in memory."""

    def __init__(self, runtime: Runtime, store: VectorStore) -> None:
        self.store = store
        self.embedder = Embedder(runtime.processes, on_idle=self.release_memory)
        self.batch_size = 1
        self._table: VectorTable | None = None
        self._one_batch = anyio.Lock()

    async def place(self, model: InstalledModel, digests: Sequence[bytes]) -> tuple[VectorTable, Rows]:
        """Gives the digests rows in memory. The table is replaced when it is full, or of another model."""
        while True:
            if self._table is None or self._table.model != model.fingerprint:
                self._table = VectorTable(self.store, model.fingerprint)
            table = self._table
            if (rows := await table.place(digests)) is not None:
                return table, rows
            self.release_memory()

    async def embed_batch(self, launch: LlamaLaunch, table: VectorTable, texts: Mapping[bytes, str]) -> None:
        """Makes the vectors of those texts, by digest, that no other project or daemon has made by now."""
        async with self._one_batch:
            await table.load(list(texts))
            if not (digests := [digest for digest in texts if not table.has(digest)]):
                return
            started, size, self.batch_size = anyio.current_time(), self.batch_size, 1  # 1 if this fails.
            vectors = await self.embedder.embed(
                launch, [launch.model.input.document(texts[d]) for d in digests]
            )
            fitting = len(digests) * BATCH_SECONDS / (anyio.current_time() - started)
            self.batch_size = max(min(int(fitting), 2 * size, MAX_BATCH), 1)
            await table.add(dict(zip(digests, vectors, strict=True)))

    def table_of(self, model: InstalledModel) -> VectorTable | None:
        return self._table if self._table and self._table.model == model.fingerprint else None

    def release_memory(self) -> None:
        self._table = None


@asynccontextmanager
async def open_engine(runtime: Runtime) -> AsyncIterator[EmbeddingEngine]:
    async with aclosing(VectorStore(runtime.folders)) as store, anyio.create_task_group() as tasks:
        engine = EmbeddingEngine(runtime, store)
        tasks.start_soon(engine.embedder.run)
        yield engine
        tasks.cancel_scope.cancel()
