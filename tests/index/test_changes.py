"""Whatever happens on disk is in the next answer, with the kernel's help and without it."""

import os
import random
import shutil
from contextlib import suppress

import anyio
import pytest

from shadowd.files import watch
from shadowd.index import ingest, tree
from tests.support.indexing import found
from tests.support.projects import commit, git, make_files

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True, params=["watched", "polled"])
def watching(request, monkeypatch):
    if request.param == "polled":
        monkeypatch.setattr(watch, "MAX_WATCHES", 0)


async def test_a_write_of_the_same_size_is_seen_at_once(index, project):
    for word in ("alpha", "bravo", "delta", "alpha"):
        make_files(project, {"a.py": word})
        assert [each for each in ("alpha", "bravo", "delta") if await found(index, each)] == [word]


async def test_a_checkout_is_in_the_next_answer(index, project):
    commit(project, "First", {"old/a.py": "needle"})
    git(project, "mv", "old", "new")
    commit(project, "Second", {})
    assert await found(index, "needle") == ["new/a.py"]
    git(project, "checkout", "--quiet", "HEAD~")
    assert await found(index, "needle") == ["old/a.py"]


async def test_changed_ignore_rules_apply_to_folders_far_below(index, project):
    commit(project, "First", {"a/b/c.py": "needle", "a/d.py": "needle"})
    assert len(await found(index, "needle")) == 2
    make_files(project, {".gitignore": "c.py\n"})
    assert await found(index, "needle") == ["a/d.py"]
    make_files(project, {".git/info/exclude": "a/\n"})
    assert await found(index, "needle") == []
    make_files(project, {".gitignore": "", ".git/info/exclude": ""})
    assert len(await found(index, "needle")) == 2


async def test_a_project_that_is_replaced_whole_is_read_again(index, project, tmp_path):
    make_files(project, {"src/a.py": "needle"})
    await index.refresh()
    project.rename(tmp_path / "away")
    make_files(project, {"src/b.py": "needle"})
    assert await found(index, "needle") == ["src/b.py"]
    shutil.rmtree(project)
    make_files(project, {"src/c.py": "needle"})
    assert await found(index, "needle") == ["src/c.py"]


async def test_a_file_of_unchanged_size_and_mtime_is_not_read(index, project):
    make_files(project, {"a.py": "alpha"})
    await index.refresh()
    before = (project / "a.py").stat()
    make_files(project, {"a.py": "bravo"})
    os.utime(project / "a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await found(index, "alpha") == ["a.py"]


async def test_random_changes_leave_the_index_equal_to_the_disk(index, project):
    chance = random.Random(5)

    def place():
        return project.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))

    for step in range(60):
        for _ in range(chance.randint(1, 4)):
            with suppress(OSError):
                match chance.choice(["write", "write", "folder", "move", "move", "remove", "unlink"]):
                    case "write":
                        make_files(place(), {"f.txt": f"needle {step}"})
                    case "folder":
                        place().mkdir(parents=True)
                    case "move":
                        place().rename(place())
                    case "remove":
                        shutil.rmtree(place())
                    case "unlink":
                        (place() / "f.txt").unlink()
        on_disk = {str(path.relative_to(project)): path.read_text() for path in project.rglob("f.txt")}
        assert set(await found(index, "needle")) == set(on_disk), step
        assert set(await found(index, str(step))) == {
            p for p, text in on_disk.items() if text == f"needle {step}"
        }


async def test_more_events_than_the_kernel_queues_lose_nothing(index, project):
    make_files(project, {"noisy/a.log": "", "noisy/b.log": "", "quiet/a.py": "alpha"})
    await index.refresh()
    for count in range(20_000):
        os.utime(project / "noisy" / ("a.log", "b.log")[count % 2])
    make_files(project, {"quiet/a.py": "bravo!"})
    assert await found(index, "bravo") == ["quiet/a.py"]


async def test_an_edit_is_indexed_without_a_question(index, project):
    await index.refresh()
    make_files(project, {"a.py": "x = 1"})
    index.note_edit(project / "a.py")
    while not (await index.read(ingest.totals)).indexed:
        await anyio.sleep(0.02)


async def test_a_cursor_tells_which_files_changed(index, project):
    make_files(project, {"kept.py": "", "edited.py": "", "gone/a.py": ""})
    cursor, changed = await index.tree.changes_since(None)
    assert changed == []
    make_files(project, {"edited.py": "x", "new/b.py": ""})
    shutil.rmtree(project / "gone")
    cursor, changed = await index.tree.changes_since(cursor)
    assert changed == ["edited.py", "gone/a.py", "new/b.py"]
    cursor, changed = await index.tree.changes_since(cursor)
    assert changed == []
    make_files(project, {f"many/{n}": "" for n in range(tree.MAX_REMEMBERED_CHANGES + 1)})
    assert (await index.tree.changes_since(cursor))[1] is None
