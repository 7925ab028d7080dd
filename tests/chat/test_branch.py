import json

import pytest

from tests.support.chats import entries, extends, last_texts
from tests.support.model_replies import Gate, Reply, Status, call


def test_a_branch_shares_the_prefix_and_leaves_only_its_answer(host, model, project, chat_folder):
    (project / "a").write_text("secret of a")
    attempts = [
        call("Read", file_path="a"),
        call("Write", file_path="b", content=""),
        call("Branch", task="deeper"),
    ]
    write = call("Write", file_path="a", content="x")
    model.script(call("Branch", id="side", task="What is in a?"), attempts, "A secret.", write, "ok")
    turn = host.turn()
    main, opening, second, resumed, last = model.requests
    assert extends(main, opening) and len(opening.body["messages"]) == 2
    assert last_texts(opening)[0].startswith("You are a branch") and "What is in a?" in last_texts(opening)[0]
    assert second.result_texts[1:] == ["Not available in a branch."] * 2
    assert [(p["call"]["name"], p.get("branch")) for p in turn.all("tool.check")] == [
        ("Branch", None),
        ("Read", "side"),
        ("Write", None),
    ]
    assert resumed.result_texts == ["A secret."] and "secret of a" not in json.dumps(entries(chat_folder))
    assert last.results[0]["is_error"], "what a branch has read, the turn has not"
    assert turn.end["steps"] == 3
    assert turn.end["usage"]["output_tokens"] == sum(
        p["usage"]["output_tokens"] for p in turn.all("message.end")
    )


def test_branches_run_at_the_same_time(host, model):
    gates = [Gate(), Gate()]
    model.script(
        [call("Branch", task="one"), call("Branch", task="two")],
        *(Reply(gate, "found") for gate in gates),
        "ok",
    )
    turn = host.start()
    host.wait("tool.start")
    host.wait("tool.start")
    for gate in gates:
        gate.wait()
    for gate in gates:
        gate.release()
    host.finish(turn)
    assert model.requests[-1].result_texts == ["found", "found"]


@pytest.mark.parametrize(
    ("replies", "opening"),
    [
        ([Status(400)], "The branch failed:"),
        ([Reply("half an ans", stop_reason="max_tokens")], "The branch failed:"),
        ([call("Glob", pattern="*")] * 2, "Not finished:"),
    ],
)
def test_a_branch_that_does_not_answer_is_an_error_and_the_turn_goes_on(host, model, replies, opening):
    model.script(call("Branch", task="x"), *replies, "ok")
    host.turn(limits={"max_steps": 2})
    assert (
        model.requests[-1].result_texts[0].startswith(opening) and model.requests[-1].results[0]["is_error"]
    )


def test_a_steer_ends_a_branch_and_backgrounds_its_command(host, model):
    model.script(call("Branch", task="x"), call("Bash", command="sleep 600"), "ok")
    turn = host.start()
    host.wait(lambda line: line.get("method") == "tool.start" and "branch" in line["params"])
    host.steer("s", "never mind")
    host.finish(turn)
    assert model.requests[-1].result_texts[0].startswith("Not finished:")
    assert last_texts(model.requests[-1]) == ["never mind"]
    assert host.chat("session.info")["tasks"] == 1


def test_a_stop_ends_a_branch(host, model):
    model.script(call("Branch", task="x"), Reply(gate := Gate()), "ok")
    turn = host.start()
    host.wait("tool.start")
    gate.wait()
    host.chat("turn.stop")
    assert host.finish(turn).all("tool.end")[0]["content"] == "Stopped by the user."
    host.turn()


def test_only_eight_branches_run_at_once(host, model):
    model.script(
        Reply(*(call("Branch", task=f"look {number}") for number in range(20))), *["found"] * 20, "done"
    )
    running = most = 0
    for line in host.turn().lines:
        if "branch" not in line["params"]:
            running += {"tool.start": 1, "tool.end": -1}.get(line["method"], 0)
            most = max(most, running)
    assert 1 < most <= 8
