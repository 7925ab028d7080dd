import os

from tests.support.commands import KEY
from tests.support.file_tools import error, ok


async def test_each_version_is_told_once_and_telling_is_not_seeing(file_chat):
    changed = await file_chat.given("changed", f"one\ntwo\n{KEY}\n".encode())
    deleted = await file_chat.given("deleted", b"x\n")
    touched = await file_chat.given("touched", b"x\n")
    assert await file_chat.changes_meanwhile() == []

    changed.write_text(f"one\n2\n3\n{KEY}\n")
    deleted.unlink()
    touched.touch()
    assert await file_chat.changes_meanwhile() == ["changed changed (+2 -1 lines).", "deleted was deleted."]
    assert await file_chat.changes_meanwhile() == []
    assert "changed since" in error(await file_chat.write("changed", "1"))

    deleted.write_bytes(b"x\n")
    assert await file_chat.changes_meanwhile() == ["deleted is again as you last saw it."]


async def test_the_models_own_edits_are_no_news_but_their_undo_is(file_chat):
    await file_chat.given("a", b"one\n")
    ok(await file_chat.edit("a", "one", "two"))
    ok(await file_chat.write("b", "new\n"))
    assert await file_chat.changes_meanwhile() == []
    await file_chat.undo()
    assert await file_chat.changes_meanwhile() == [
        "a changed (+1 -1 lines): the user undid your changes.",
        "b was deleted: the user undid your changes.",
    ]


async def test_a_file_that_became_a_fifo_is_told_without_being_opened(file_chat):
    path = await file_chat.given("a", b"one\n")
    path.unlink()
    os.mkfifo(path)
    assert await file_chat.changes_meanwhile() == ["a changed."]
