"""One model's vectors in memory, and ranking by cosine. All of it blocks, and numpy releases the GIL."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shadowd.embeddings.store import MAX_VECTORS, VectorStore

MAX_ROWS = 2 * MAX_VECTORS  # Room for one project of the largest size, and for its edits or a neighbour.

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Similarities:
    """Of a query to each of some rows, by their position. A row without a vector has minus infinity."""

    cosines: NDArray[np.float32]

    def best(self, limit: int) -> list[int]:
        """The positions of the nearest vectors, nearest first."""
        cut = max(len(self.cosines) - limit, 0)
        top = np.sort(np.argpartition(self.cosines, cut)[cut:]) if len(self.cosines) else np.arange(0)
        top = top[np.isfinite(self.cosines[top])]
        return top[np.argsort(-self.cosines[top], kind="stable")].tolist()  # type: ignore[no-any-return]


class VectorTable:
    """Gives each digest a row for good, whether or not it has a vector yet. Projects share rows."""

    def __init__(self, store: VectorStore, model: str) -> None:
        self._store, self._model = store, model
        self._rows: dict[bytes, int] = {}
        self._filled = np.zeros(MAX_ROWS, bool)
        self._matrix: NDArray[np.float32] | None = None
        self._placing = threading.Lock()

    def place(self, digests: Sequence[bytes]) -> Rows | None:
        """The row of each digest, with its stored vector loaded. None if the table is too full."""
        with self._placing:
            new = [digest for digest in dict.fromkeys(digests) if digest not in self._rows]
            if len(self._rows) + len(new) > MAX_ROWS:
                return None
            self._rows.update({digest: row for row, digest in enumerate(new, len(self._rows))})
            self.load(new)
        return np.fromiter(map(self._rows.__getitem__, digests), np.intp, len(digests))

    def load(self, digests: Sequence[bytes]) -> set[bytes]:
        """Reads placed digests from the store, and tells which of them it had."""
        found: set[bytes] = set()
        for vectors in self._store.get(self._model, digests):
            self._fill(vectors)
            found.update(vectors)
        return found

    def add(self, vectors: Mapping[bytes, bytes]) -> None:
        self._store.add(self._model, vectors)
        self._fill(vectors)

    def missing(self, rows: Rows) -> NDArray[np.intp]:
        """The positions in `rows` that have no vector."""
        return np.flatnonzero(~self._filled[rows])

    def compare(self, rows: Rows, query: bytes) -> Similarities:
        filled = self._filled[rows]  # Read first, as another thread may be adding vectors.
        if self._matrix is None:
            return Similarities(np.full(len(rows), -np.inf, np.float32))
        cosines = (self._matrix[: len(self._rows)] @ _numbers(query))[rows]
        cosines[~filled] = -np.inf
        return Similarities(cosines)

    def _fill(self, vectors: Mapping[bytes, bytes]) -> None:
        if not vectors:
            return
        block = _numbers(b"".join(vectors.values())).reshape(len(vectors), -1)
        if self._matrix is None:  # Its pages take no memory until they are written.
            self._matrix = np.zeros((MAX_ROWS, block.shape[1]), np.float32)
        rows = [self._rows[digest] for digest in vectors]
        self._matrix[rows] = block
        self._filled[rows] = True


def _numbers(data: bytes) -> NDArray[np.float32]:
    return np.nan_to_num(np.frombuffer(data, np.float32), posinf=0, neginf=0)
