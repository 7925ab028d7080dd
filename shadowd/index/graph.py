"""Which files use which names, and the PageRank of both. Runs in workers.

Rank flows from a file to the names that it uses, and from a name to the files that define it. Keeping the
names as nodes makes the graph as large as the uses, not as the uses times the definitions.
"""

import sqlite3
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from shadowd.index.database import as_path, name_hash
from shadowd.index.priors import CORE, ROLES

Floats = NDArray[np.float64]

DAMPING = 0.5
ITERATIONS = 12


class Graph:
    """The links from files to the names that they use, and from names to the files that define them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        rows = db.execute(
            "SELECT id, path, role, family, defined, distinctness, used FROM names JOIN files ON id = file"
        ).fetchall()
        rows.sort(key=lambda row: row[1])  # Ids depend on the order of indexing, and the result must not.
        ids, paths, roles, families, defined, distinctness, used = (
            zip(*rows, strict=True) if rows else [()] * 7
        )
        self.ids: tuple[int, ...] = ids
        self.paths = list(map(as_path, paths))
        self.weights = np.array([ROLES[role].weight for role in roles])
        # In a project of nothing but tests or examples, those are the core.
        self.is_core = self.weights == self.weights.max(initial=0 if rows else CORE.weight)
        self._salts = np.array([name_hash(family.encode()) for family in families], np.uint32)

        definers, hashes = self._unpack(defined)
        core = self.is_core[definers]
        self._definers = definers[core]
        self._names, self._defined = np.unique(hashes[core], return_inverse=True)
        distinct = np.frombuffer(b"".join(distinctness), np.uint8)[core] / 100
        total = self._per_name(self._defined, distinct)
        self._share = distinct / total[self._defined]
        # A name that many files define says little about any of them.
        pull = total / self._per_name(self._defined, np.ones(len(distinct))) ** 2

        users, hashes = self._unpack(used)
        names, known = self._find(hashes)
        users, names = users[known], names[known]
        count = len(self._names)
        foreign = ~np.isin(users * count + names, self._definers * count + self._defined)
        self._users, self._used = users[foreign], names[foreign]
        # The one keeps a file that uses only vague names from giving them all of its rank.
        self._strength = pull[self._used] / (1 + self._per_file(self._users, pull[self._used]))[self._users]

    def page_rank(self, start: Floats) -> Floats:
        rank = start
        for _ in range(ITERATIONS):
            rank = (1 - DAMPING) * start + DAMPING * self.used_by(rank)
        return rank

    def names_used_by(self, files: Floats) -> Floats:
        return self._per_name(self._used, files[self._users] * self._strength)

    def used_by(self, files: Floats) -> Floats:
        """The rank that these files pass on to those whose names they use."""
        return self._per_file(self._definers, self.names_used_by(files)[self._defined] * self._share)

    def using(self, files: Floats) -> Floats:
        """How much each file depends on these."""
        names = self._per_name(self._defined, files[self._definers] * self._share)
        return self._per_file(self._users, names[self._used] * self._strength)

    def values(self, of_names: Floats, file: int, names: Iterable[str]) -> list[float]:
        hashes = np.array([name_hash(name.encode()) for name in names], np.uint32) ^ self._salts[file]
        places, known = self._find(hashes)
        return [float(of_names[place]) if found else 0.0 for place, found in zip(places, known, strict=True)]

    def _unpack(self, arrays: tuple[bytes, ...]) -> tuple[NDArray[np.intp], NDArray[np.uint32]]:
        """Each hash with its file. Salted, so that a name in one language does not link to another's."""
        files = np.repeat(np.arange(len(arrays)), np.array([len(each) // 4 for each in arrays], np.intp))
        return files, np.frombuffer(b"".join(arrays), np.uint32) ^ self._salts[files]

    def _find(self, hashes: NDArray[np.uint32]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        places = np.searchsorted(self._names, hashes)
        return places, np.append(self._names, np.int64(-1))[places] == hashes

    def _per_name(self, names: NDArray[np.intp], amounts: Floats) -> Floats:
        return np.bincount(names, amounts, len(self._names)).astype(float)

    def _per_file(self, files: NDArray[np.intp], amounts: Floats) -> Floats:
        return np.bincount(files, amounts, len(self.paths)).astype(float)


_latest: dict[int, Graph] = {}


def graph_of(db: sqlite3.Connection) -> Graph:
    """A worker keeps the last graph that it built, until the index changes."""
    (token,) = db.execute("SELECT token FROM revision").fetchone()
    if token not in _latest:
        _latest.clear()
        _latest[token] = Graph(db)
    return _latest[token]
