import pytest

from tests.support.chats import ECHO, entries, last_texts, results
from tests.support.host import ALLOW, HOLD
from tests.support.model_replies import Gate, Reply, Status, call, thinking
from tests.support.processes import alive, wait_until

STOPPED = "Stopped by the user."


def test_a_steer_backgrounds_the_command_and_holds_back_what_would_change_things(host, model, project):
    (project / "a").write_text("a")
    calls = [
        call("Bash", command="sleep 600"),
        call("Bash", command="touch ran"),
        call("Read", file_path="a"),
    ]
    model.script(calls, call("Bash", command="echo foreground again"), "ok")
    turn = host.start()
    host.wait("tool.start")
    host.steer(1, "wait")
    turn = host.finish(turn)
    backgrounded, held, read = model.requests[1].result_texts
    assert "Still running in the background as task" in backgrounded
    assert held.startswith("Not run:") and not (project / "ran").exists()
    assert read == "     1\ta" and last_texts(model.requests[1]) == ["wait"]
    assert model.requests[2].result_texts == ["foreground again"]
    assert [params["id"] for params in turn.all("steer.delivered")] == [1]


def test_a_steer_overtakes_a_check_that_is_already_out(host, model):
    model.script(call("Bash", command="true"), "ok")
    host.handlers["tool.check"] = lambda params: HOLD
    turn = host.start()
    check = host.wait("tool.check")
    host.steer("s", "no")
    host.answer(check, ALLOW)
    assert not host.finish(turn).all("tool.start")
    assert model.requests[1].result_texts[0].startswith("Not run:")


@pytest.mark.parametrize(("max_steps", "undelivered"), [(2, []), (1, ["a", "b"])])
def test_steers_that_wait_at_the_end_continue_the_turn_if_steps_remain(host, model, max_steps, undelivered):
    model.script(Reply(gate := Gate(), "done"), "done again")
    turn = host.start(limits={"max_steps": max_steps})
    gate.wait()
    host.steer("a", "one")
    host.steer("b", "two")
    gate.release()
    end = host.finish(turn).end
    assert (end["reason"], end["steps"], end["undelivered"]) == ("done", max_steps, undelivered)
    assert undelivered or last_texts(model.requests[1]) == ["one", "two"]


def test_max_steps_ends_the_turn_once_the_results_are_in(host, model, chat_folder):
    model.script(call("Bash", command="echo last"))
    host.turn(reason="max_steps", limits={"max_steps": 1})
    assert entries(chat_folder, "message")[-1]["message"]["content"][0]["content"] == "last"


def test_a_stop_in_mid_stream_keeps_the_finished_blocks(host, model):
    model.script(Reply("first", call("Bash", id="a", command="true"), "unfinished text", inside=Gate()), "ok")
    turn = host.start()
    host.wait(lambda line: line.get("params", {}).get("event", {}).get("index") == 2)
    host.steer("s", "too late")
    host.chat("turn.stop")
    turn = host.finish(turn)
    (end,) = turn.all("message.end")
    assert [block["type"] for block in end["message"]["content"]] == ["text", "tool_use"]
    assert (end["usage"], end["stop_reason"], turn.end["reason"], turn.end["undelivered"]) == (
        {},
        None,
        "stopped",
        ["s"],
    )
    host.turn()
    assert results(model.requests[1]) == {"a": STOPPED} and not turn.all("tool.check")


def test_thinking_that_a_stop_left_alone_is_not_sent(host, model):
    model.script(Reply(thinking("hm"), "unfinished text", inside=Gate()), "ok")
    turn = host.start()
    host.wait(lambda line: line.get("params", {}).get("event", {}).get("index") == 1)
    host.chat("turn.stop")
    host.finish(turn)
    host.turn()
    assert [message["role"] for message in model.requests[1].body["messages"]] == ["user", "user"]


@pytest.mark.parametrize("waiting_for", ["tool.check", "tool.call", "tool.end", "retry"])
def test_a_stop_waits_for_nobody(host, model, waiting_for):
    calls = [call("Bash", command="true"), call("Echo"), call("Bash", id="later", command="true")]
    model.script(Status(429, headers={"retry-after": "600"}) if waiting_for == "retry" else calls, "ok")
    host.handlers[waiting_for] = lambda params: HOLD
    turn = host.start(host_tools=[ECHO])
    host.wait(waiting_for)
    host.chat("turn.stop")
    assert host.finish(turn).end["reason"] == "stopped"
    host.turn()
    assert waiting_for == "retry" or results(model.requests[1])["later"] == STOPPED


def test_a_stop_kills_the_foreground_command_and_spares_background_tasks(host, model, project):
    stubborn = call("Bash", command="trap '' TERM; echo so far; echo $$ > pid; sleep 600")
    model.script([call("Bash", command="sleep 600", run_in_background=True), stubborn])
    turn = host.start()
    host.wait("tool.start")
    host.wait("tool.start")
    pid = int(wait_until(lambda: (project / "pid").exists() and (project / "pid").read_text()))
    host.chat("turn.stop")
    assert host.finish(turn).all("tool.end")[1]["content"] == f"so far\n{STOPPED}"
    assert not alive(pid)
    (task,) = host.chat("task.list")["tasks"]
    assert [host.chat("task.stop", task=task["id"])["stopped"] for _ in range(2)] == [True, False]


def test_a_stop_right_behind_the_start_still_logs_the_input(host, model):
    model.respond(lambda body: Reply(Gate()))
    started = host.send("turn.start", **host.defaults, input=[{"type": "text", "text": "keep me"}])
    host.chat("turn.stop")
    assert host.finish(host.result(started)["turn"]).end["reason"] == "stopped"
    assert host.chat("session.history")["messages"][0]["content"][0]["text"] == "keep me"


def test_the_end_of_a_task_reaches_the_host_and_then_the_model(host, model, project):
    waiter = call("Bash", command="until [ -e go ]; do sleep 0.01; done; exit 4", run_in_background=True)
    model.script(waiter, Reply(gate := Gate(), "waiting"), "it ended")
    turn = host.start()
    host.wait("tool.end")
    gate.wait()
    (project / "go").touch()
    update = host.wait(lambda line: line.get("params", {}).get("task", {}).get("state") == "exited")
    gate.release()
    host.finish(turn)
    (note,) = last_texts(model.requests[2])
    assert "ended: exit 4." in note and update["params"]["task"]["output_path"] in note
