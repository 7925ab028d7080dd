"""One model's vectors in memory, and ranking by cosine."""

from collections.abc import Mapping, Sequence
from itertools import count

import anyio
import numpy as np
from numpy.typing import NDArray

from shadowd.embeddings.store import DIGESTS_PER_QUERY, MAX_VECTORS, VectorStore

MAX_ROWS = 2 * MAX_VECTORS  # Room for one project of the largest size, and for its edits or a neighbour.

Rows = NDArray[np.intp]


class VectorTable:
    """A matrix with a lasting row for each digest, whether or not it has a vector. Projects share rows."""

    def __init__(self, store: VectorStore, model: str) -> None:
        self.model = model
        self._store = store
        self._rows: dict[bytes, int] = {}
        self._filled = np.zeros(MAX_ROWS, bool)
        self._matrix: NDArray[np.float32] | None = None
        self._placing = anyio.Lock()

    async def place(self, digests: Sequence[bytes]) -> Rows | None:
        """The row of each digest, with its stored vector loaded. None if the table is too full."""
        async with self._placing:
            new = [digest for digest in dict.fromkeys(digests) if digest not in self._rows]
            if len(self._rows) + len(new) > MAX_ROWS:
                return None
            self._rows.update(zip(new, count(len(self._rows))))
            with anyio.CancelScope(shield=True):  # Nobody else would load these.
                await self.load(new)
        return np.fromiter(map(self._rows.__getitem__, digests), np.intp, len(digests))

    async def load(self, digests: Sequence[bytes]) -> None:
        """Reads placed digests from the store."""
        for start in range(0, len(digests), DIGESTS_PER_QUERY):
            self._fill(await self._store.get(self.model, digests[start : start + DIGESTS_PER_QUERY]))

    async def add(self, vectors: Mapping[bytes, bytes]) -> None:
        await self._store.add(self.model, vectors)
        self._fill(vectors)

    def has(self, digest: bytes) -> bool:
        return digest in self._rows and bool(self._filled[self._rows[digest]])

    def missing(self, rows: Rows) -> Rows:
        """The positions in `rows` that have no vector."""
        return np.flatnonzero(~self._filled[rows])

    def nearest(self, rows: Rows, query: bytes, limit: int) -> list[int]:
        """The positions in `rows` whose vectors are most like the query's, nearest first. It blocks."""
        if self._matrix is None or not len(rows):
            return []
        filled = self._filled[rows]  # Read first, as the event loop may be adding vectors.
        cosines = (self._matrix[: len(self._rows)] @ _numbers(query))[rows]
        cosines[~filled] = -np.inf
        cut = max(len(rows) - limit, 0)
        best = np.sort(np.argpartition(cosines, cut)[cut:])
        return [int(at) for at in best[np.argsort(-cosines[best], kind="stable")] if filled[at]]

    def _fill(self, vectors: Mapping[bytes, bytes]) -> None:
        if not vectors:
            return
        block = _numbers(b"".join(vectors.values())).reshape(len(vectors), -1)
        rows = [self._rows[digest] for digest in vectors]
        if self._matrix is None:  # Its pages take no memory until they are written.
            self._matrix = np.zeros((MAX_ROWS, block.shape[1]), np.float32)
        self._matrix[rows] = block
        self._filled[rows] = True


def _numbers(data: bytes) -> NDArray[np.float32]:
    return np.nan_to_num(np.frombuffer(data, np.float32), posinf=0, neginf=0)
