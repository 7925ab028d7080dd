"""An editor's unsaved changes."""

from shadowd.errors import Failure
from tests.support.file_tools import error, ok


class Editor(dict):
    closed = False

    async def read(self, path):
        return self.get(path)

    async def write(self, path, text):
        if self.closed:
            raise Failure("it has gone")
        self[path] = text


async def test_unsaved_text_is_read_edited_saved_and_kept_by_undo(file_chat, project):
    (path := project / "a").write_bytes("one\r\n".encode("utf-16"))
    file_chat.set(host_files=(editor := Editor({path: "one\ntypé\n"})))
    assert ok(await file_chat.read("a")) == "     1\tone\n     2\ttypé"
    report = ok(await file_chat.edit("a", "typé", "edited"))
    assert "unsaved changes to a were saved" in report and "had changed" not in report
    assert path.read_bytes() == "one\r\nedited\r\n".encode("utf-16") and editor[path] == "one\r\nedited\r\n"
    await file_chat.undo()
    assert path.read_bytes() == "one\r\ntypé\r\n".encode("utf-16")


async def test_write_does_not_replace_what_was_typed_since_the_read(file_chat):
    path = await file_chat.given("a", b"one\n")
    file_chat.set(host_files=Editor({path: "one\nprecious\n"}))
    assert "+precious" in error(await file_chat.write("a", "gone\n"))


async def test_an_editor_that_cannot_follow_is_reported(file_chat):
    path = await file_chat.given("a", b"one\n")
    file_chat.set(host_files=(editor := Editor({path: "one\n"})))
    editor.closed = True
    assert "unsaved" not in ok(await file_chat.edit("a", "one", "two"))
    editor[path] = "two\nmore\n"
    assert "still has the old text (it has gone)" in ok(await file_chat.edit("a", "two", "three"))
    assert path.read_bytes() == b"three\nmore\n"
