"""Turns that outlive their client, and clients that attach to them."""

import socket

import pytest

from tests.support.chats import ECHO, last_texts, results, texts
from tests.support.host import ALLOW, HOLD, Refused, blocks
from tests.support.model_replies import Reply, call, thinking
from tests.support.processes import alive, wait_until


def vanish(host):
    """As a crash does it: no `shutdown`."""
    host.socket.shutdown(socket.SHUT_RDWR)


def numbers(host):
    return [line["event"] for line in host.lines if "event" in line]


def asked(host, method, **fields):
    """Starts a turn and leaves its first such request open."""
    host.handlers[method] = lambda params: HOLD
    return host.start(**fields), host.wait(method)


def test_a_detached_turn_and_its_question_wait_for_the_next_client(attach, model, project):
    model.script(call("Bash", command="echo once >> ran"), "done")
    first, second = attach(), attach()
    turn, _ = asked(first, "tool.check", detach=True)
    vanish(first)

    attached = second.chat("session.attach", after=numbers(first)[-1])
    assert attached == {"running": True, "turn": turn, "missed": False}
    assert second.finish(turn).end["reason"] == "done"
    assert (project / "ran").read_text() == "once\n"
    heard = numbers(first) + numbers(second)
    assert heard == list(range(heard[0], heard[0] + len(heard)))


def test_a_host_that_comes_back_is_asked_its_open_call_again(attach, model):
    model.script(call("Echo", id="a"), "done")
    first, second = attach(), attach()
    turn, _ = asked(first, "tool.call", detach=True, host_tools=[ECHO])
    onlooker = attach()
    onlooker.chat("session.attach", host=False)
    vanish(first)

    second.handlers["tool.call"] = lambda params: {"content": "from the second"}
    second.chat("session.attach")
    second.finish(turn)
    assert results(model.requests[1]) == {"a": "from the second"}
    assert not onlooker.finish(turn).all("tool.call")


def test_nobody_is_waited_for_after_a_call_and_the_ended_turn_is_replayed(attach, model):
    model.script(call("Bash", command="true"), call("Bash", command="true"), "done")
    first, second = attach(), attach()
    turn, _ = asked(first, "tool.end", detach=True, permissions={"grants": ["shell"]})
    vanish(first)
    wait_until(lambda: not second.chat("session.info")["running"])
    for number in range(20):  # More than stay in memory.
        second.call("session.info", session=f"other-{number}")

    assert second.chat("session.attach") == {"running": False, "turn": turn, "missed": False}
    replayed = second.finish(turn)
    assert replayed.all("user.input")[0]["input"] == blocks("go") and replayed.end["steps"] == 3
    assert [result["meta"]["exit_code"] for result in replayed.all("tool.result")] == [0, 0]


def test_a_deleted_chat_is_not_replayed(attach, model):
    model.script("private")
    first = attach()
    first.turn(detach=True)
    first.chat("session.delete")
    assert attach().chat("session.attach")["turn"] is None


def test_the_first_answer_wins_and_the_other_is_told(attach, model):
    model.script(call("Bash", id="a", command="true"), "done")
    host, other = attach(), attach()
    turn, question = asked(host, "tool.check")
    other.handlers["tool.check"] = lambda params: {"decision": "deny", "message": "Not now."}
    other.chat("session.attach", host=False)
    other.finish(turn)

    host.answer(question, ALLOW)
    (resolved,) = host.finish(turn).all("request.resolved")
    assert (resolved["id"], resolved["call_id"], resolved["reason"]) == (question["id"], "a", "answered")
    assert results(model.requests[1]) == {"a": "Not now."}


def test_a_question_that_expires_is_a_refusal(host, model, project):
    model.script(call("Bash", id="a", command="touch ran"), "done")
    turn, _ = asked(host, "tool.check", detach=True, limits={"question_wait_ms": 50})
    assert host.finish(turn).all("request.resolved")[0]["reason"] == "expired"
    assert "nobody answered" in results(model.requests[1])["a"] and not (project / "ran").exists()


def test_a_running_turn_is_detached_with_its_tasks_and_stopped_from_elsewhere(attach, model, project):
    model.script(call("Bash", command="echo $$ > pid; exec sleep 600", run_in_background=True), call("Echo"))
    first, second = attach(), attach()
    turn, _ = asked(first, "tool.call", host_tools=[ECHO])
    first.chat("turn.detach")
    first.close()
    wait_until(lambda: (project / "pid").exists() and (project / "pid").read_text())

    assert second.chat("session.attach", host=False)["running"]
    second.chat("turn.stop")
    assert second.finish(turn).end["reason"] == "stopped"
    assert alive(pid := int((project / "pid").read_text()))
    model.script("mine now")
    second.turn()
    second.close()
    assert not alive(pid)


def test_a_private_daemon_refuses_to_detach(serve):
    host = serve()
    for attempt in (lambda: host.start(detach=True), lambda: host.chat("turn.detach")):
        with pytest.raises(Refused, match="bad_request: detach: a private daemon"):
            attempt()


@pytest.mark.parametrize(
    ("leave", "told"),
    [(vanish, "Interrupted: the host"), (lambda host: host.call("shutdown"), "Stopped by the user.")],
)
def test_a_lost_host_is_no_stop_of_the_users_and_the_turn_resumes(attach, model, leave, told):
    model.script(call("Bash", id="a", command="sleep 600"), "done")
    first, second = attach(), attach()
    first.start("the request")
    first.wait("tool.start")
    leave(first)
    wait_until(lambda: not second.chat("session.info")["running"])

    second.turn(input=None, resume=True)
    assert told in results(model.requests[1])["a"] and last_texts(model.requests[1]) == []
    assert second.turn(input=None, resume=True).end["steps"] == 0


def test_resuming_needs_a_chat_and_a_turn_needs_input(host):
    with pytest.raises(Refused, match="nothing to resume"):
        host.start(input=None, resume=True)
    with pytest.raises(Refused, match="bad_request: input"):
        host.start(input=None)


def test_numbers_go_on_rising_in_another_daemon(host, serve, model):
    model.script("one", "two")
    host.turn()
    (later := serve()).turn()
    assert min(numbers(later)) > max(numbers(host))


def test_the_replay_is_bounded_and_says_so(host, attach, model):
    model.script(*[call("Echo", number=number) for number in range(3)], "done")
    host.checked = False
    host.handlers["tool.call"] = lambda params: {"content": f"{params['step']}" * 1_500_000}
    turn = host.turn(host_tools=[ECHO], limits={"result_cap_chars": 2_000_000}).end["turn"]
    late = attach()
    assert late.chat("session.attach")["missed"]
    assert len(late.finish(turn).all("tool.result")) == 2


def test_deltas_replace_the_models_events_for_those_who_ask(host, attach, model):
    model.script(Reply(thinking("hm"), "a\u2028b"))
    (watcher := attach()).chat("session.watch")
    turn = host.turn(deltas=True, limits={"context_tokens": 50_000})
    pieces = {
        kind: "".join(each["text"] for each in turn.all(f"{kind}.delta")) for kind in ("text", "thinking")
    }
    assert pieces == {"text": "a\u2028b", "thinking": "hm"} and not turn.all("model.event")
    context = turn.all("message.end")[0]["context"]
    assert 0 < context["used"] < context["limit"] == 50_000
    watched = watcher.finish(turn.end["turn"])
    assert watched.all("model.event") and not watched.all("text.delta")


def test_a_turn_ends_at_its_time_limit_and_takes_its_tasks_along(host, model):
    model.script(call("Bash", command="sleep 600", run_in_background=True), call("Bash", command="sleep 601"))
    end = host.turn(limits={"max_seconds": 3}, tasks_end_with="turn", reason="max_seconds").end
    assert [(task["id"], task["command"]) for task in end["stopped_tasks"]] == [("t1", "sleep 600")]
    assert host.chat("session.info")["tasks"] == 0


def test_history_tells_shadows_notes_from_the_users_words(host, model, project):
    (project / "a").write_text("a")
    model.script(call("Read", file_path="a"), "one", "two")
    first = host.turn().end["turn"]
    (project / "a").write_text("b")
    second = host.turn("again").end["turn"]

    page = host.chat("session.history", limit=3)
    messages = page["messages"] + host.chat("session.history", after=page["next"])["messages"]
    assert [message["turn"] for message in messages] == [first] * 4 + [second] * 2
    assert [message["notes"] for message in messages] == [[], [], [], [], [0], []]
    assert texts(messages[4])[1] == "again" and messages[1]["usage"]["output_tokens"] > 0
    assert messages[0]["at"] <= messages[5]["at"]


@pytest.mark.parametrize("system", [None, blocks("Ours.")])
def test_text_is_appended_to_either_system_prompt(host, model, system):
    model.script("one", "two")
    host.turn(system=system, append_system="Be terse.")
    host.turn(system=system, append_system="Be kind.")
    prompts = [[block["text"] for block in request.body["system"]] for request in model.requests]
    assert [prompt[1:] for prompt in prompts] == [["Be terse."], ["Be kind."]]
