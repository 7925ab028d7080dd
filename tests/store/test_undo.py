import os
import stat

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
