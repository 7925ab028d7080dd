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

pytestmark = pytest.mark.anyio


def vector(*numbers) -> bytes:
    return np.array(numbers, np.float32).tobytes()


@pytest.fixture
async def store(profile):
    store = VectorStore(Folders.from_env({"SHADOW_PROFILE": str(profile)}))
    yield store
    await store.aclose()


async def test_vectors_are_kept_by_model_across_a_restart(store):
    await store.add("one", {b"a": vector(1, 0)})
    await store.add("two", {b"a": vector(0, 1), b"b": vector(1, 0)})
    await store.aclose()
    assert await store.get("one", [b"a", b"b"]) == {b"a": vector(1, 0)}
    await store.keep_only(["one"])
    assert (await store.count("one"), await store.count("two")) == (1, 0)


async def test_a_vector_stored_by_a_release_is_still_found_by_its_text(store):
    store.path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(store.path)) as db:
        db.executescript(Path(__file__).with_name("vectors_format_1.sql").read_text())
    digest = chunks.digest(b"def area(w): ...\n")
    assert await store.get("model", [digest]) == {digest: vector(0.6, 0.8)}


async def test_the_oldest_vectors_go_first_unless_they_are_in_use(store, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_VECTORS", 3)
    digests = [b"e", b"d", b"c", b"b", b"a"]
    await store.add("other", {b"z": vector(1)})
    await store.add("model", dict.fromkeys(digests, vector(1)))
    await store.trim("model", in_use={b"e"})
    assert await store.known("model", digests) == {b"e", b"b", b"a"}
    assert await store.count("other") == 1


@pytest.mark.parametrize("kept_bytes", [0, 4096])
async def test_a_damaged_store_starts_afresh(store, kept_bytes):
    await store.add("model", {bytes([n]): vector(*range(384)) for n in range(50)})
    await store.aclose()
    data = store.path.read_bytes()
    store.path.write_bytes(data[:kept_bytes].ljust(len(data), b"x"))
    await store.add("model", {b"new": vector(1)})
    assert await store.count("model") == 1


async def test_a_store_that_cannot_be_opened_is_named(store):
    store.path.mkdir(parents=True)
    with pytest.raises(Failure, match=r"vectors\.sqlite cannot be used"):
        await store.count("model")


async def test_ranking_is_by_cosine_among_the_asked_rows_that_have_a_vector(store):
    await store.add("model", {b"stored": vector(0.6, 0.8), b"elsewhere": vector(1, 0)})
    table = VectorTable(store, "model")
    await table.place([b"elsewhere"])
    rows = await table.place([b"opposite", b"absent", b"stored", b"broken", b"stored"])
    await table.add({b"opposite": vector(-1, 0), b"broken": vector(np.nan, np.inf)})

    assert table.missing(rows).tolist() == [1]
    assert table.nearest(rows, vector(1, 0), 10) == [2, 4, 3, 0]
    assert table.nearest(rows, vector(1, 0), 2) == [2, 4]


async def test_a_table_without_rows_or_vectors_ranks_nothing(store):
    table = VectorTable(store, "model")
    for digests in ([], [b"absent"]):
        assert table.nearest(await table.place(digests), vector(1, 0), 5) == []


async def test_a_full_table_refuses_more_rows(store, monkeypatch):
    monkeypatch.setattr(table_module, "MAX_ROWS", 2)
    table = VectorTable(store, "model")
    assert (await table.place([b"a", b"b", b"a"])).tolist() == [0, 1, 0]
    assert await table.place([b"c"]) is None
