"""Whatever reaches a chat, its log can be loaded and its next request is accepted."""

import os

import pytest

from tests.support.chats import ECHO, png, texts
from tests.support.daemons import greet
from tests.support.host import Refused, blocks
from tests.support.model_replies import Reply, Status, Stream, call, error, events_of
from tests.support.model_rules import TOO_LONG

USE = {"type": "tool_use", "id": "a", "name": "Read", "input": {}}


def with_delta(block, **delta):
    *start, stop, ending, last = events_of(Reply(block))
    return Stream([*start, {"type": "content_block_delta", "index": 0, "delta": delta}, stop, ending, last])


@pytest.mark.parametrize(
    "answer",
    [
        ["hi", {"type": "tool_result", "content": 5}],
        ["hi", {"type": "tool_result", "tool_use_id": "a", "content": "x"}],
        ["hi", png()],
        [{"type": "novel", "cache_control": {"type": "ephemeral"}}] * 5,
        with_delta("hi", type="thinking_delta", thinking="x"),
        with_delta("hi", type="signature_delta", signature="x"),
        with_delta("hi", type="input_json_delta", partial_json="{}"),
        with_delta(USE, type="text_delta", text="x"),
    ],
)
def test_a_model_cannot_spoil_its_chat(host, model, chat_folder, answer):
    model.script(answer)
    model.respond(lambda body: "ok")
    host.turn()
    os.utime(chat_folder / "wire.jsonl")  # So that it is loaded again.
    host.turn()


@pytest.mark.parametrize(
    "catchup",
    [
        [("assistant", [png()])],
        [("user", [{"type": "redacted_thinking", "data": "x"}])],
        [("assistant", [USE | {"name": 7}])],
        *(
            [
                ("assistant", [USE]),
                ("user", [{"type": "tool_result", "tool_use_id": "a", "content": content}]),
            ]
            for content in (5, [{"type": 5}], [{"type": "text", "text": 5}])
        ),
    ],
)
def test_catchup_that_could_never_be_sent_is_refused(host, catchup):
    with pytest.raises(Refused, match="bad_request: catchup"):
        host.start(catchup=[{"role": role, "content": content} for role, content in catchup])


def test_what_an_mcp_tool_adds_to_its_text_is_left_out(host, model):
    host.handlers["tool.call"] = lambda params: {"content": [blocks("hi")[0] | {"annotations": None}]}
    model.script(call("Echo"), "ok")
    host.turn(host_tools=[ECHO])
    assert model.requests[1].results[0]["content"] == blocks("hi")


def test_a_data_folder_whose_name_is_not_utf8_can_be_named_to_the_model(serve, model, profile):
    host = greet(serve(initialize=False), profile / os.fsdecode(b"caf\xe9"))
    host.handlers["tool.call"] = lambda params: {"content": "x" * 5000}
    model.script(*(call("Echo", n=n) for n in range(12)))
    model.respond(lambda body: "ok")
    for _ in range(2):
        host.turn(host_tools=[ECHO], limits={"result_cap_chars": 3000}, cache={"mode": "off"})
    assert b"[Faded to save context:" in model.requests[-1].raw


def test_the_ledger_has_the_real_result_even_if_an_overflow_faded_it(host, model):
    host.handlers["tool.call"] = lambda params: {"content": "the plan " * 500}
    model.script(call("Echo"), Status(400, error(TOO_LONG)), "ok", "Summary.", "ok")
    host.turn(host_tools=[ECHO | {"keep_latest": True}], auto_compact=True)
    assert model.requests[-1].result_texts[0].startswith("[Faded")
    host.compact()
    host.turn()
    assert "the plan " * 500 in texts(model.requests[-1].body["messages"][0])[1]


def test_an_error_body_is_parsed_whatever_json_it_is(host, model):
    model.script(Status(400, '[{"error": "no"}]'))
    assert host.turn(reason="error").end["error"]["body"] == [{"error": "no"}]


def test_catchup_with_one_id_for_two_calls_needs_two_results(host, model):
    def catchup(results):
        result = {"type": "tool_result", "tool_use_id": "a", "content": "x"}
        return [{"role": "assistant", "content": [USE, USE]}, {"role": "user", "content": [result] * results}]

    with pytest.raises(Refused, match=r"catchup\.1: has no result for the call a"):
        host.start(catchup=catchup(1))
    model.script("ok")
    host.turn(catchup=catchup(2))


@pytest.mark.parametrize("count", [10**400, 1e308, -(10**400)], ids=["huge", "float", "negative"])
def test_usage_that_makes_no_sense_is_not_counted(host, model, count):
    usage = {"input_tokens": count}
    model.script(Reply(call("Glob", pattern="*"), usage=usage), Reply("ok", usage=usage), "ok")
    assert "input_tokens" not in host.turn(limits={"context_tokens": 100_000}).end["usage"]
    host.turn(limits={"context_tokens": 100_000})
