"""The order of answers, and what becomes of requests when their connection ends."""

import json
import os

import pytest

from tests.support.chats import ECHO
from tests.support.host import HOLD, Refused, blocks
from tests.support.model_replies import Gate, Reply, call

LONG_LOG = b'{"kind":"cursor","cursor":1}\n' * 30_000


def store(chat_folder, session, data):
    (chat_folder.parent / session).mkdir(parents=True)
    (chat_folder.parent / session / "wire.jsonl").write_bytes(data)


def together(host, *requests):
    lines = ({"id": name, "method": method, "params": params} for name, method, params in requests)
    host.write("".join(json.dumps(line) + "\n" for line in lines).encode())


def answers(host):
    return {line["id"]: line for line in host.lines if isinstance(line.get("id"), str)}


def test_a_chat_that_is_slow_to_load_does_not_hold_up_the_stop_of_another(host, model, chat_folder):
    store(chat_folder, "long", LONG_LOG)
    model.script(Reply(gate := Gate()))
    host.start()
    gate.wait()
    together(host, ("info", "session.info", {"session": "long"}), ("stop", "turn.stop", {"session": "chat"}))
    host.wait(lambda line: line.get("id") == "info")
    assert list(answers(host)) == ["stop", "info"]


def test_requests_about_one_chat_keep_their_order_even_if_the_input_ends_at_once(host, model, chat_folder):
    store(chat_folder, "chat", LONG_LOG)
    model.respond(lambda body: Reply(Gate()))
    together(
        host,
        ("info", "session.info", {"session": "chat"}),
        ("start", "turn.start", host.defaults | {"input": blocks("go")}),
        ("compact", "session.compact", host.defaults),
        ("steer", "turn.steer", {"session": "chat", "id": "s", "input": blocks("and")}),
    )
    host.close()
    outcomes = [(name, line.get("error", {}).get("code")) for name, line in answers(host).items()]
    assert outcomes == [("info", None), ("start", None), ("compact", "busy"), ("steer", None)]
    assert host.lines[-1]["params"]["reason"] == "stopped"


def test_a_request_that_a_shutdown_cuts_short_is_still_answered(host, model):
    model.script("ok", Reply(gate := Gate()))
    host.turn()
    together(host, ("compact", "session.compact", host.defaults))
    gate.wait()
    host.close()
    assert answers(host)["compact"]["error"]["code"] == "compaction_failed"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_roots_that_are_no_file_fail_a_turn_and_a_compaction(serve, model, tmp_path, make):
    make(tmp_path / "roots")
    host, endpoint = serve(), {"url": "https://127.0.0.1:1/", "ca_file": str(tmp_path / "roots")}
    assert "roots" in host.turn(reason="error", endpoint=endpoint).end["error"]["message"]
    with pytest.raises(Refused, match=r"compaction_failed.*roots"):
        host.compact(endpoint=endpoint)


def test_a_reply_without_a_result_is_a_reply(host, model):
    """JavaScript leaves out a `result` that is undefined."""
    model.script(call("Bash", command="true"), "ok")
    host.handlers["tool.check"] = lambda params: HOLD
    turn = host.start()
    host.write(b'{"id":%d}\n' % host.wait("tool.check")["id"])
    assert host.finish(turn).end["reason"] == "done"
    assert model.requests[1].results[0]["is_error"]


def test_a_method_that_is_no_string_is_named(host):
    host.write(b'{"id":"m","method":7}\n')
    error = host.wait(lambda line: line.get("id") == "m")["error"]
    assert error["code"] == "bad_request" and error["message"].startswith("method")


def test_null_means_that_an_optional_field_is_left_out(host, model):
    host.checked = False
    model.respond(lambda body: "ok")
    host.turn(**dict.fromkeys(("env", "limits", "cache", "catchup", "host_tools", "code_intel")))
    host.turn(
        limits={"max_steps": None},
        cache={"mode": None},
        endpoint={"url": model.url, "headers": None},
        host_tools=[ECHO | {"parallel": None}],
    )


@pytest.mark.parametrize("cursor", [{"\ud800": "\udc80"}, json.loads("[" * 195 + "]" * 195), 0, False, ""])
def test_any_cursor_comes_back(host, model, cursor):
    model.script("ok")
    assert host.turn(cursor=cursor).end["cursor"] == host.chat("session.info")["cursor"] == cursor


@pytest.mark.parametrize(
    "line",
    [
        b'{"kind":"message","message":{"role":"user","content":[7]}}',
        b'{"kind":"turn","turn":"a","cwd":7,"format":1}',
        b'{"kind":"message","message":' + b"[" * 5000,
    ],
    ids=["block", "folder", "depth"],
)
def test_a_damaged_chat_is_listed_and_its_history_names_the_line(host, chat_folder, line):
    store(chat_folder, "chat", line + b'\n{"kind":"cursor","cursor":1}\n')
    assert [chat["session"] for chat in host.call("session.list")["sessions"]] == ["chat"]
    with pytest.raises(Refused, match=r"io_error.*line 1"):
        host.chat("session.history")
