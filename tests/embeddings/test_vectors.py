import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from shadowd.config.folders import Folders
from shadowd.embeddings import store as store_module
from shadowd.embeddings import table as table_module
from shadowd.embeddings.store import VectorStore
from shadowd.embeddings.table import VectorTable
from shadowd.errors import Failure
from shadowd.index import chunks


def vector(*numbers) -> bytes:
    return np.array(numbers, np.float32).tobytes()


@pytest.fixture
def store(profile):
    store = VectorStore(Folders.from_env({"SHADOW_PROFILE": str(profile)}))
    yield store
    store.close()


def test_vectors_are_kept_by_model_across_a_restart(store):
    store.add("one", {b"a": vector(1, 0)})
    store.add("two", {b"a": vector(0, 1), b"b": vector(1, 0)})
    store.close()
    assert list(store.get("one", [b"a", b"b"])) == [{b"a": vector(1, 0)}]
    store.keep_only(["one"])
    assert (store.count("one"), store.count("two")) == (1, 0)


def test_a_vector_stored_by_a_release_is_still_found_by_its_text(store):
    store.path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(store.path)) as db:
        db.executescript(Path(__file__).with_name("vectors_format_1.sql").read_text())
    digest = chunks.digest(b"def area(w): ...\n")
    assert list(store.get("model", [digest])) == [{digest: vector(0.6, 0.8)}]


def test_the_oldest_vectors_go_first_unless_they_are_in_use(store, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_VECTORS", 3)
    digests = [b"e", b"d", b"c", b"b", b"a"]
    store.add("other", {b"z": vector(1)})
    store.add("model", dict.fromkeys(digests, vector(1)))
    store.trim("model", in_use={b"e"})
    assert store.known("model", digests) == {b"e", b"b", b"a"}
    assert store.count("other") == 1


@pytest.mark.parametrize("kept_bytes", [0, 4096])
def test_a_damaged_store_starts_afresh(store, kept_bytes):
    store.add("model", {bytes([n]): vector(*range(384)) for n in range(50)})
    store.close()
    data = store.path.read_bytes()
    store.path.write_bytes(data[:kept_bytes].ljust(len(data), b"x"))
    store.add("model", {b"new": vector(1)})
    assert store.count("model") == 1


def test_a_store_that_cannot_be_opened_is_named(store):
    store.path.mkdir(parents=True)
    with pytest.raises(Failure, match=r"vectors\.sqlite cannot be used"):
        store.count("model")


def test_ranking_is_by_cosine_among_the_asked_rows_that_have_a_vector(store):
    store.add("model", {b"stored": vector(0.6, 0.8), b"elsewhere": vector(1, 0)})
    table = VectorTable(store, "model")
    table.place([b"elsewhere"])
    rows = table.place([b"opposite", b"absent", b"stored", b"broken", b"stored"])
    table.add({b"opposite": vector(-1, 0), b"broken": vector(np.nan, np.inf)})

    assert table.missing(rows).tolist() == [1]
    assert table.nearest(rows, vector(1, 0), 10) == [2, 4, 3, 0]
    assert table.nearest(rows, vector(1, 0), 2) == [2, 4]


def test_a_table_without_rows_or_vectors_ranks_nothing(store):
    table = VectorTable(store, "model")
    for digests in ([], [b"absent"]):
        assert table.nearest(table.place(digests), vector(1, 0), 5) == []


def test_a_full_table_refuses_more_rows(store, monkeypatch):
    monkeypatch.setattr(table_module, "MAX_ROWS", 2)
    table = VectorTable(store, "model")
    assert table.place([b"a", b"b", b"a"]).tolist() == [0, 1, 0]
    assert table.place([b"c"]) is None
