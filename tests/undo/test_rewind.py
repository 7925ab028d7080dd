"""Rewind and fork, and the disk that chats take."""

import json
import os
import random
import shutil
import time

import pytest

from tests.support.host import Refused
from tests.support.model_replies import call
from tests.support.projects import make_files


def requests_in(host, model, turn, **fields):
    """Which of the requests the model is sent next."""
    turn(host, text="next", **fields)
    return [
        word
        for word in ("first", "second", "third", "SUMMARY")
        if word.encode() in model.requests[-1].raw.partition(b'"messages"')[2]
    ]


@pytest.fixture
def three_turns(host, turn, project):
    for word in "first", "second", "third":
        turn(host, f"echo {len(word)} >> a", text=word, system=[{"type": "text", "text": "Be brief."}])
    return project / "a"


def test_a_rewind_takes_back_files_and_conversation_and_only_appends(
    host, serve, model, turn, three_turns, chat_folder
):
    log = (chat_folder / "wire.jsonl").read_bytes()
    result = host.chat("session.rewind", turns=2)
    assert [each["title"] for each in result["turns"]] == ["second", "third"]
    assert three_turns.read_text() == "5\n" and (chat_folder / "wire.jsonl").read_bytes().startswith(log)
    assert requests_in(host, model, turn) == requests_in(serve(), model, turn) == ["first"]
    after, pages = 0, []
    while after is not None:
        page = host.chat("session.history", after=after, limit=1)
        after, pages = page["next"], pages + page["messages"]
    assert len(pages) == 8 and "second" not in json.dumps(pages)


def test_a_redo_brings_a_rewound_conversation_back_until_it_goes_on(host, model, turn, three_turns):
    host.chat("session.rewind", turns=3)
    assert not three_turns.exists() and host.chat("session.info")["messages"] == 0
    assert host.chat("session.redo")["conversation"] and host.chat("session.info")["messages"] == 12
    host.chat("session.rewind")
    assert requests_in(host, model, turn) == ["first", "second"]
    assert not host.chat("session.redo")["conversation"] and three_turns.read_text() == "5\n6\n5\n"


def test_chat_only_leaves_the_files_and_undo_still_reaches_them(host, model, turn, three_turns):
    assert host.chat("session.rewind", chat_only=True)["files"] == []
    assert requests_in(host, model, turn) == ["first", "second"] and three_turns.read_text() == "5\n6\n5\n"
    assert host.chat("session.undo")["turns"][0]["title"] == "third"


def test_a_refused_rewind_leaves_the_conversation(host, three_turns):
    three_turns.write_text("mine")
    for params, code in (
        ({"turns": 1}, "conflict"),
        ({"turns": 4}, "has 3 turns"),
        ({"expect": ["x"]}, "moved on"),
    ):
        with pytest.raises(Refused, match=code):
            host.chat("session.rewind", **params)
    assert host.chat("session.info")["messages"] == 12


def test_rewind_and_fork_work_across_a_compaction(host, model, turn, three_turns):
    model.script("SUMMARY")
    host.compact()
    host.chat("session.fork", name="copy", back=1)
    assert requests_in(host, model, turn, session="copy") == ["first", "second"]
    host.chat("session.rewind")
    model.script("SUMMARY")
    host.compact()  # This one belongs to the second turn.
    assert "SUMMARY" in requests_in(host, model, turn)
    host.chat("session.rewind", turns=2)
    assert requests_in(host, model, turn) == ["first"] and three_turns.read_text() == "5\n"


def test_a_fork_outlives_its_source(host, three_turns):
    assert host.chat("session.fork", name="copy") == {"session": "copy", "turns": 3}
    for params, problem in ({"name": "copy"}, "already"), ({"name": "x", "back": 3}, "nothing"):
        with pytest.raises(Refused, match=problem):
            host.chat("session.fork", **params)
    host.chat("session.delete")
    host.call("session.undo", session="copy")
    assert three_turns.read_text() == "5\n6\n"


def disk_use(folder):
    return sum(
        {each.stat().st_ino: each.stat().st_size for each in folder.rglob("*") if each.is_file()}.values()
    )


def test_a_turn_keeps_two_versions_which_chats_share_until_the_last_is_gone(serve, turn, project, profile):
    host, noise = serve(), random.Random(1).randbytes(200_000).hex()  # It compresses to a little over half.
    make_files(project, {"a": f"<0>\n{noise}"})
    edits = [call("Edit", file_path="a", old_string=f"<{n}>", new_string=f"<{n + 1}>") for n in range(10)]
    turn(host, call("Read", file_path="a", limit=1), *edits)
    once = disk_use(profile / "chats")
    assert len(noise) < once < 1.4 * len(noise)
    turn(host, "sed -i '1s/10/0/' a", session="other")
    assert disk_use(profile / "chats") < 1.05 * once
    assert all(each["bytes"] > len(noise) for each in host.call("session.list", sizes=True)["sessions"])
    host.chat("session.delete")
    host.call("session.undo", session="other")
    assert (project / "a").read_text().startswith("<10>")
    host.call("session.delete", session="other")
    assert disk_use(profile / "chats") == disk_use(profile / "cache/checkpoints") == 0


def test_prune_removes_only_old_chats_that_are_not_in_use(host, turn, chat_folder):
    for name in "old", "recent":
        turn(host, session=name)
    turn(host, call("Bash", command="sleep 600", run_in_background=True), session="busy")
    for name, days in ("old", 31), ("busy", 31), ("recent", 29):
        os.utime(chat_folder.with_name(name) / "wire.jsonl", (time.time() - days * 86_400,) * 2)
    assert len(host.call("session.prune", older_than_days=30, dry_run=True)["removed"]) == 2
    result = host.call("session.prune", older_than_days=30)
    assert ([each["session"] for each in result["removed"]], result["busy"]) == (["old"], ["busy"])
    first = host.call("session.list", limit=1)
    second = host.call("session.list", limit=1, after=first["next"])
    assert [page["sessions"][0]["session"] for page in (first, second)] == ["recent", "busy"]
    assert second["next"] is None


def test_a_chat_whose_folder_is_deleted_in_mid_turn_is_written_anew(host, serve, turn, profile):
    turn(host, text="first")
    turn(host, lambda _: shutil.rmtree(profile / "chats") or call("Bash", command="touch a"), text="second")
    other = serve()
    assert len(other.chat("session.history")["messages"]) == 6
    assert len(other.chat("session.undo")["files"]) == 1
