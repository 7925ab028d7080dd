"""Chats as releases stored them. These fixtures are never edited: a new format gets a new one."""

import shutil
from pathlib import Path

from tests.support.chats import results, texts


def test_a_chat_of_format_1_opens_whole(host, model, project, chat_folder):
    shutil.copytree(Path(__file__).with_name("format-1"), chat_folder)
    log = chat_folder / "wire.jsonl"
    log.write_text(log.read_text().replace("/project", str(project)))
    (project / "a.txt").write_bytes(b"caf\xe9\r\nnew\r\n")

    assert host.chat("session.info")["cursor"] == {"row": 7}
    assert [(task["id"], task["state"]) for task in host.chat("task.list")["tasks"]] == [("t1", "stopped")]
    assert texts(host.chat("session.history")["messages"][0]) == ["Edit a.txt."]
    model.script("ok")
    host.turn()
    (request,) = model.requests
    assert len(request.body["messages"]) == 28 and b'"thinking"' not in request.raw
    assert "1. finish" in texts(request.body["messages"][0])[1]
    assert results(request)["big"].startswith("[Faded")
    assert host.chat("session.undo")["files"] == [str(project / "a.txt")]
    assert (project / "a.txt").read_bytes() == b"caf\xe9\r\nold\r\n"
