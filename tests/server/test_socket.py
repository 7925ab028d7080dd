import socket
import stat

import anyio
import pytest

from shadowd.server import daemon
from tests.support.chats import entries
from tests.support.host import HOLD, Refused, blocks
from tests.support.model_replies import Gate, Reply, call, text
from tests.support.processes import alive, wait_until


def test_each_connection_has_its_own_environment_and_umask(attach, model, project):
    for name, umask in (("first", 0o077), ("second", 0o002)):
        host = attach(env={"WHO": name, "ANTHROPIC_API_KEY": "sk-dummy-unseen"}, umask=umask)
        model.script(call("Bash", command=f'echo "$WHO $ALSO $ANTHROPIC_API_KEY."; : > {name}'), "done")
        host.turn(session=name, env={"ALSO": "turn"})
        assert model.requests[-1].result_texts == [f"{name} turn ."]
        assert stat.S_IMODE((project / name).stat().st_mode) == 0o666 & ~umask


@pytest.mark.parametrize(
    ("first", "second"), [("attach", "attach"), ("attach", "serve"), ("serve", "attach")]
)
def test_a_chat_has_one_writer_while_its_turn_or_its_process_runs(request, model, chat_folder, first, second):
    owner, other = request.getfixturevalue(first)(), request.getfixturevalue(second)()
    model.script(Reply(gate := Gate(), call("Bash", command="sleep 600 &")), "started", "mine now")
    turn = owner.start("one")
    gate.wait()
    with pytest.raises(Refused, match="busy"):
        other.start()
    gate.release()
    owner.finish(turn)
    for method in (other.start, lambda: other.chat("session.undo"), lambda: other.chat("session.delete")):
        with pytest.raises(Refused, match="busy"):
            method()
    owner.close()
    other.turn("two")
    logged = [entry["message"] for entry in entries(chat_folder, "message")]
    assert [message["role"] for message in logged] == ["user", "assistant"] * 3
    assert len(model.requests[-1].body["messages"]) == 5


def test_two_daemons_can_take_turns_at_one_chat(host, serve, model):
    other = serve()
    model.respond(lambda body: "ok")
    for each in (host, other, host, other):
        each.turn()
    assert [len(request.body["messages"]) for request in model.requests] == [1, 3, 5, 7]


def test_a_vanished_client_loses_only_its_own_work(attach, model, project):
    stayer, leaver = attach(), attach()
    for host, name in ((stayer, "stays"), (leaver, "leaves")):
        model.script(call("Bash", command=f"setsid sleep 600 & echo $! > {name}"), "ok")
        host.turn(session=name)
    leaver.socket.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: not alive(int((project / "leaves").read_text())))
    assert alive(int((project / "stays").read_text()))


def test_a_client_that_stops_reading_slows_only_itself(attach, model):
    deaf, other = attach(), attach()
    deaf.checked = False
    model.script([text("x" * 100_000)] * 40, "fine")
    turn = deaf.start()
    deaf.reading.clear()
    wait_until(lambda: model.requests)
    other.turn(session="other")
    assert other.chat("session.info")["running"]
    deaf.reading.set()
    assert deaf.finish(turn).end["reason"] == "done"


def test_a_watcher_follows_steers_and_stops_but_is_never_asked(attach, model):
    driver, watcher = attach(), attach()
    assert watcher.chat("session.watch") == {"running": False}
    model.script(call("Bash", command="echo hi"), Reply(gate := Gate(), "ok"), call("Bash", command="true"))
    turn = driver.start("hello")
    driver.wait("tool.end")
    gate.wait()
    watcher.steer("w", "and this")
    gate.release()
    driver.handlers["tool.check"] = lambda params: HOLD
    driver.wait(lambda line: line.get("method") == "tool.check" and line["params"]["step"] == 3)
    watcher.chat("turn.stop")
    seen = watcher.finish(turn)
    assert [params["input"] for params in seen.all("user.input")] == [blocks("hello"), blocks("and this")]
    assert [params["content"] for params in seen.all("tool.result")] == ["hi", "Stopped by the user."]
    assert not any("id" in line for line in seen.lines)
    assert seen.end == driver.finish(turn).end
    watcher.chat("session.unwatch")
    model.script("unseen")
    driver.turn()
    watcher.chat("session.info")
    assert watcher.lines[-3]["method"] == "turn.end"


def test_a_watcher_that_falls_far_behind_is_disconnected(attach, model):
    driver, watcher = attach(), attach()
    driver.checked = watcher.checked = False
    watcher.chat("session.watch")
    watcher.reading.clear()
    model.script([text("x" * 1_000_000)] * 20)
    turn = driver.start()
    assert driver.finish(turn).end["reason"] == "done"
    watcher.reading.set()
    with pytest.raises(EOFError):
        watcher.finish(turn)


def test_chats_are_listed_paged_and_deleted(host, model, project, tmp_path, chat_folder):
    model.respond(lambda body: "ok")
    host.turn("first   words")
    host.turn("elsewhere", session="moved")
    host.turn("again", session="moved", cwd=str(tmp_path))
    listed = host.call("session.list")["sessions"]
    assert [(each["session"], each["cwd"], each["title"]) for each in listed] == [
        ("moved", str(tmp_path), "elsewhere"),
        ("chat", str(project), "first words"),
    ]
    assert host.call("session.list", cwd=str(project), limit=1)["sessions"] == listed[1:]

    page = host.call("session.history", session="moved", limit=3)
    rest = host.call("session.history", session="moved", after=page["next"])
    assert [message["role"] for message in page["messages"] + rest["messages"]] == ["user", "assistant"] * 2
    assert rest["next"] is None

    (chat_folder / "wire.jsonl").write_text("damaged\nall over\n")
    host.chat("session.delete")
    assert [path.name for path in chat_folder.parent.iterdir()] == ["moved"]
    with pytest.raises(Refused, match="not_found"):
        host.chat("session.history")
    host.turn()
    assert len(model.requests[-1].body["messages"]) == 1


async def test_the_daemon_ends_once_it_has_had_no_connection_for_a_while(runtime, monkeypatch):
    monkeypatch.setattr(daemon, "IDLE_EXIT_SECONDS", 0.01)
    monkeypatch.setattr(daemon.os, "umask", lambda mask: 0o022)
    running = daemon.Daemon(runtime, "socket")
    with running.accepting:
        with running.connected(lambda: None):
            await anyio.sleep(0.05)
            survived = True
        await anyio.sleep_forever()
    assert survived
