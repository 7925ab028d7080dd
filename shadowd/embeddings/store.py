"""`vectors.sqlite`: every vector made so far, by model and by the digest of its text. All of it blocks."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TypeVar

from shadowd.config.folders import Folders, make_private
from shadowd.errors import Failure, explain

T = TypeVar("T")

MAX_VECTORS = 60_000  # For each model.
BUSY_SECONDS = 5.0  # Another daemon may be writing.
DIGESTS_PER_QUERY = 500

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS vectors (
    id INTEGER PRIMARY KEY, model TEXT NOT NULL, digest BLOB NOT NULL, vector BLOB NOT NULL,
    UNIQUE (model, digest)
);
CREATE INDEX IF NOT EXISTS by_age ON vectors (model, id, digest);
"""
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class VectorStore:
    """Opens on first use, from any thread. A damaged file is replaced by an empty one."""

    def __init__(self, folders: Folders) -> None:
        self.path = folders.code_intel / "vectors.sqlite"
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def get(self, model: str, digests: Sequence[bytes]) -> Iterator[dict[bytes, bytes]]:
        """Those that are stored, a few hundred at a time."""
        for rows in self._select("digest, vector", model, digests):
            yield dict(rows)

    def known(self, model: str, digests: Sequence[bytes]) -> set[bytes]:
        return {row[0] for rows in self._select("digest, id", model, digests) for row in rows}

    def count(self, model: str) -> int:
        return self._transaction(lambda db: _count(db, model))

    def add(self, model: str, vectors: Mapping[bytes, bytes]) -> None:
        insert = "INSERT OR IGNORE INTO vectors (model, digest, vector) VALUES (?, ?, ?)"
        self._transaction(lambda db: db.executemany(insert, [(model, *item) for item in vectors.items()]))

    def trim(self, model: str, in_use: Iterable[bytes]) -> None:
        """Deletes the oldest vectors over the limit. Those in use are spared: they would be made again."""

        def delete_oldest(db: sqlite3.Connection) -> None:
            if (excess := _count(db, model) - MAX_VECTORS) <= 0:
                return
            spared = set(in_use)
            by_age = "SELECT id, digest FROM vectors WHERE model = ? ORDER BY id"
            with closing(db.execute(by_age, (model,))) as rows:
                oldest = list(islice(((id_,) for id_, digest in rows if digest not in spared), excess))
            db.executemany("DELETE FROM vectors WHERE id = ?", oldest)

        self._transaction(delete_oldest)

    def keep_only(self, models: Sequence[str]) -> None:
        delete = f"DELETE FROM vectors WHERE model NOT IN ({_marks(models)})"
        if self._transaction(lambda db: db.execute(delete, models).rowcount):
            self._transaction(lambda db: db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"))

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _select(
        self, columns: str, model: str, digests: Sequence[bytes]
    ) -> Iterator[list[tuple[bytes, bytes]]]:
        def rows(some: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
            query = f"SELECT {columns} FROM vectors WHERE model = ? AND digest IN ({_marks(some)})"
            return self._transaction(lambda db: db.execute(query, (model, *some)).fetchall())

        for start in range(0, len(digests), DIGESTS_PER_QUERY):
            yield rows(digests[start : start + DIGESTS_PER_QUERY])

    def _transaction(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            try:
                try:
                    return self._attempt(work)
                except sqlite3.DatabaseError as error:
                    if error.sqlite_errorcode & 0xFF not in _DAMAGED:
                        raise
                    self.close()
                    for suffix in ("", "-wal", "-shm"):
                        Path(f"{self.path}{suffix}").unlink(missing_ok=True)
                    return self._attempt(work)
            except (sqlite3.Error, OSError) as error:
                self.close()
                reason = explain(error) if isinstance(error, OSError) else error
                raise Failure(f"{self.path} cannot be used: {reason}", "io_error") from None

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._db is None:
            make_private(self.path.parent)
            self._db = sqlite3.connect(self.path, timeout=BUSY_SECONDS, check_same_thread=False)
            self._db.executescript(_SCHEMA)
        with self._db:
            return work(self._db)


def _marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def _count(db: sqlite3.Connection, model: str) -> int:
    return int(db.execute("SELECT count(*) FROM vectors WHERE model = ?", (model,)).fetchone()[0])
