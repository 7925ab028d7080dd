import os
import stat

import pytest

from shadowd.errors import Failure
from tests.support.commands import KEY
from tests.support.file_tools import ok


async def test_undo_restores_exact_bytes_and_removes_what_the_turn_created(file_chat, project):
    original = b"caf\xe9\r\nsecond\nlast"
    path = await file_chat.given("a.txt", original)
    path.chmod(0o751)
    ok(await file_chat.edit("a.txt", "second", "2nd"))
    ok(await file_chat.edit("a.txt", "last", "end\n"))
    ok(await file_chat.write("new/deep/b.txt", "b\n"))
    file_chat.restart()

    undone = await file_chat.undo()

    assert (undone.turn, undone.files) == ("t1", [str(path), str(project / "new/deep/b.txt")])
    assert path.read_bytes() == original
    assert stat.S_IMODE(path.stat().st_mode) == 0o751
    assert os.listdir(project) == ["a.txt"]


async def test_turns_are_taken_back_latest_first_passing_over_those_that_changed_nothing(file_chat):
    path = await file_chat.given("a", b"zero\n")
    ok(await file_chat.edit("a", "zero", "one"))
    file_chat.start_turn("t2")
    ok(await file_chat.edit("a", "one", "two"))
    file_chat.start_turn("there and back")
    ok(await file_chat.edit("a", "two", "three"))
    ok(await file_chat.edit("a", "three", "two"))
    file_chat.start_turn("same content")
    ok(await file_chat.write("a", "two\n"))

    for turn, left in [("t2", b"one\n"), ("t1", b"zero\n"), (None, b"zero\n")]:
        assert (await file_chat.diff()).turn == turn
        assert ((await file_chat.undo()).turn, path.read_bytes()) == (turn, left)
        file_chat.restart()
    assert (await file_chat.diff("t2")).files[0].diff.endswith("-one\n+two\n")


async def test_the_diff_is_the_turns_net_change(file_chat, project):
    path = await file_chat.given("a", b"one\n")
    ok(await file_chat.edit("a", "one", "two"))
    ok(await file_chat.write("b", "new\n"))
    ok(await file_chat.edit("a", "two", "three"))
    assert [(file.created, file.diff) for file in (await file_chat.diff()).files] == [
        (False, f"--- {path}\n+++ {path}\n@@ -1 +1 @@\n-one\n+three\n"),
        (True, f"--- /dev/null\n+++ {project}/b\n@@ -0,0 +1 @@\n+new\n"),
    ]
    assert file_chat.edits.files == [str(project / "b"), str(path)]


def turn_into_link(path):
    path.rename(path.with_name("moved"))
    path.symlink_to("moved")


@pytest.mark.parametrize("meddle", [lambda path: path.write_text("theirs\n"), os.unlink, turn_into_link])
async def test_a_later_change_to_one_file_stops_the_whole_undo(file_chat, meddle):
    first, second = [await file_chat.given(name, b"one\n") for name in ("first", "second")]
    for path in (first, second):
        ok(await file_chat.edit(path, "one", "two"))
    meddle(second)
    with pytest.raises(Failure, match=str(second)) as refusal:
        await file_chat.undo()
    assert refusal.value.code == "conflict" and first.read_text() == "two\n"


async def test_a_change_between_two_edits_of_a_turn_is_not_wiped_out(file_chat):
    path = await file_chat.given("a", b"one\n")
    ok(await file_chat.edit("a", "one", "two"))
    path.write_text("two\ntheirs\n")
    await file_chat.read("a")
    ok(await file_chat.edit("a", "two", "three"))
    with pytest.raises(Failure, match="changed"):
        await file_chat.undo()
    assert path.read_text() == "three\ntheirs\n"
    assert all("+theirs" not in file.diff for file in (await file_chat.diff()).files)


async def test_a_created_folder_stays_if_something_else_is_in_it(file_chat, project):
    ok(await file_chat.write("new/ours", ""))
    ok(await file_chat.write("new/scratch", "x"))
    (project / "new/scratch").rename(project / "new/theirs")
    await file_chat.undo()
    assert os.listdir(project / "new") == ["theirs"]


@pytest.mark.parametrize(
    ("left_by_crash", "undone"),
    [(b"two two two\n", "t1"), (b"3 3\n", "t2"), (b"3 3\ntwo two\n", "t2")],
    ids=["not written", "written", "half rewritten in place"],
)
async def test_after_a_crash_around_a_write_the_file_tells_what_happened(file_chat, left_by_crash, undone):
    path = await file_chat.given("a", b"one\n")
    ok(await file_chat.write("a", "two two two\n"))
    file_chat.start_turn("t2")
    ok(await file_chat.write("a", "3 3\n"))
    file_chat.restart(lost_entries=1)
    path.write_bytes(left_by_crash)
    assert (await file_chat.undo()).turn == undone
    assert path.read_bytes() == {"t1": b"one\n", "t2": b"two two two\n"}[undone]


@pytest.mark.parametrize("restored", [1, 2])
async def test_an_interrupted_undo_is_completed_by_the_next(file_chat, restored):
    ok(await file_chat.write("earlier", "stays\n"))
    file_chat.start_turn("t2")
    paths = [await file_chat.given(name, b"one\n") for name in "ab"]
    for path in paths:
        ok(await file_chat.edit(path, "one", "two"))
    for path in paths[:restored]:
        path.write_bytes(b"one\n")
    assert (await file_chat.undo()).turn == "t2"
    assert [path.read_bytes() for path in paths] == [b"one\n", b"one\n"]


async def test_a_damaged_copy_is_never_restored(file_chat):
    path = await file_chat.given("a", b"one\n")
    ok(await file_chat.edit("a", "one", "two"))
    for kept in (file_chat.context.folder / "versions").iterdir():
        kept.write_bytes(b"rot")
    with pytest.raises(Failure, match="damaged"):
        await file_chat.undo()
    assert path.read_bytes() == b"two\n"


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be"])
async def test_the_credential_is_in_no_kept_file_and_undo_is_still_exact(file_chat, codec):
    original = f"\ufeffDEBUG=0\r\nKEY={KEY}\r\nSAME={KEY}".encode(codec)
    path = await file_chat.given(".env", original)
    assert "KEY=[redacted]" in ok(await file_chat.edit(".env", "DEBUG=0", "DEBUG=1\nMORE=2"))
    assert path.read_bytes().count(KEY.encode(codec)) == 2

    kept = [each for each in file_chat.context.folder.rglob("*") if each.is_file()]
    assert len(kept) == 2 and all(stat.S_IMODE(each.stat().st_mode) == 0o600 for each in kept)
    assert not any(KEY[3:].encode() in each.read_bytes().replace(b"\0", b"") for each in kept)
    assert " KEY=[redacted]\r\n" in (await file_chat.diff()).files[0].diff
    await file_chat.undo()
    assert path.read_bytes() == original
