"""What may happen while an index fills."""

import anyio
import pytest

from shadowd.index import filler, ingest
from shadowd.index.filler import Filler
from shadowd.index.index import Index
from shadowd.index.tree import Tree
from tests.support.indexing import found
from tests.support.projects import make_files

pytestmark = pytest.mark.anyio


class Gate:
    """Holds up the calls of a method whose first argument has a certain item."""

    def __init__(self, monkeypatch, owner, method, item):
        self.reached, self.opened = anyio.Event(), anyio.Event()
        original = getattr(owner, method)

        async def gated(instance, items, *rest):
            if item in items:
                self.reached.set()
                await self.opened.wait()
            await original(instance, items, *rest)

        monkeypatch.setattr(owner, method, gated)


def stored(db):
    return sorted(path.decode() for (path,) in db.execute("SELECT path FROM files"))


async def until_stored(index, path):
    with anyio.fail_after(60):
        while path not in (paths := await index.read(stored)):
            await anyio.sleep(0.02)
    return paths


async def test_code_is_read_while_the_first_listing_goes_on(index, project, monkeypatch):
    make_files(project, dict.fromkeys(("README.md", "top.py", "deep/er.py"), "needle"))
    listing = Gate(monkeypatch, Tree, "_list", "deep/")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(index.fill)
        await listing.reached.wait()
        assert await until_stored(index, "top.py") == ["top.py"]
        assert not index.state().complete
        listing.opened.set()
    assert await index.read(stored) == ["README.md", "deep/er.py", "top.py"]
    assert index.state()[:3] == (3, 3, True)


async def test_stored_folders_are_kept_until_the_listing_shows_them_gone(
    index, project, runtime, monkeypatch
):
    make_files(project, dict.fromkeys(("deep/kept.py", "gone/old.py"), "needle"))
    await index.fill()
    (project / "gone").rename(project / ".gone")
    make_files(project, {"new.py": "needle"})
    restarted = Index(runtime, project, runtime.folders.index)
    listing = Gate(monkeypatch, Tree, "_list", "deep/")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(restarted.fill)
        await listing.reached.wait()
        assert "deep/kept.py" in await until_stored(restarted, "new.py")
        listing.opened.set()
    assert await restarted.read(stored) == ["deep/kept.py", "new.py"]
    restarted.close()


@pytest.mark.parametrize("rule", ["data/", "*.txt"])
async def test_files_that_are_ignored_while_they_wait_stay_out(index, project, monkeypatch, rule):
    monkeypatch.setattr(filler, "BATCH_FILES", 2)
    make_files(project, {f"data/{n}.txt": "needle" for n in range(300)} | {"a.py": "needle"})
    reading = Gate(monkeypatch, Filler, "_add", "data/0.txt")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(index.fill)
        await reading.reached.wait()
        make_files(project, {".ignore": rule})
        tasks.start_soon(index.fill)
        await until_stored(index, ".ignore")
        reading.opened.set()
    assert await found(index, "needle") == ["a.py"]
    assert (await index.read(ingest.totals)).indexed == 2
