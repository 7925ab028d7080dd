"""Whole turns in each format. The endpoint refuses what a real one would, so much is checked by passing."""

import json

import pytest
from anthropic.types import RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.support.chats import ECHO, png
from tests.support.fake_model import PATHS
from tests.support.model_openai_replies import chat_stream, responses_stream
from tests.support.model_openai_rules import SKIP_SIGNATURE, sign
from tests.support.model_replies import Break, Gate, Reply, Status, Stream, call, events_of, text, thinking

OPENAI = ["chat", "responses"]
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}}


@pytest.fixture(params=PATHS)
def form(request, host, model):
    host.defaults["endpoint"] = model.endpoint(request.param)
    return request.param


def through(host, model, vendor):
    model.vendor = vendor
    provider = {"name": vendor, "base_url": model.base_url, "format": "chat"}
    host.defaults |= {"endpoint": None, "provider": provider, "env": {f"{vendor.upper()}_API_KEY": "dummy"}}


def test_a_host_sees_the_same_blocks_events_and_usage_in_every_format(host, model, project, form):
    (project / "a").write_text("one\n")
    usage = {"input_tokens": 30, "cache_creation_input_tokens": 5, "cache_read_input_tokens": 900}
    usage["output_tokens"] = 7
    calls = [call("Read", id="r1", file_path="a"), call("Read", id="r2", file_path="missing")]
    model.script(Reply(thinking("I should read both."), "Reading 😀.", *calls, usage=usage), "done")
    turn = host.turn()

    first, last = turn.all("message.end")
    thought, *rest = first["message"]["content"]
    assert (
        thought.keys() == {"type", "thinking", "signature"} and thought["thinking"] == "I should read both."
    )
    assert rest == [text("Reading 😀."), *calls]
    assert (first["usage"], first["stop_reason"], last["stop_reason"]) == (usage, "tool_use", "end_turn")
    events = [params["event"] for params in turn.all("model.event") if params["step"] == 1]
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(events)
    assert "".join(event.get("delta", {}).get("text", "") for event in events) == "Reading 😀."
    found, missing = model.requests[1].result_texts
    assert "one" in found and missing.startswith("Error: ") == (form != "messages")


def test_reasoning_goes_back_only_to_the_model_that_made_it(host, model, form):
    model.script([thinking("A private thought."), "first"], "second", "third")
    host.turn()
    host.turn()
    host.turn(model="another")
    assert [b"A private thought." in request.raw for request in model.requests] == [False, True, False]
    assert b"first" in model.requests[2].raw


def test_responses_items_go_back_whole_and_in_order_also_after_a_restart(host, serve, model):
    model.script([thinking("hm"), "Looking.", call("Bash", id="c", command="true")], "ok", "again")
    host.turn(endpoint=model.endpoint("responses"))
    serve().turn(endpoint=model.endpoint("responses"))
    for request in model.requests[1:]:
        reasoning, message, asked = request.items[1:4]
        assert reasoning["encrypted_content"] == sign("fake", reasoning["id"])
        assert (message["phase"], message["status"], asked["id"][:3]) == ("commentary", "completed", "fc_")
    assert model.requests[0].body["prompt_cache_key"] == "chat"


def test_a_stop_after_reasoning_leaves_no_half_of_a_pair(host, model):
    gate = Gate()
    model.script(Reply(thinking("hm"), "So.", thinking("hm"), gate, "more"), "ok")
    host.defaults["endpoint"] = model.endpoint("responses")
    turn = host.start()
    host.wait(lambda line: line.get("params", {}).get("event") == {"type": "content_block_stop", "index": 2})
    host.chat("turn.stop")
    host.finish(turn)
    host.turn()
    assert model.requests[1].items[1] == {"type": "message", "role": "assistant", "content": "So."}


@pytest.mark.parametrize(
    ("vendor", "returned"),
    [
        ("deepseek", {"reasoning_content": "hm"}),
        ("groq", {"reasoning": "hm"}),
        ("mistral", {"content": [{"type": "thinking", "thinking": [text("hm")]}]}),
        (
            "openrouter",
            {
                "reasoning_details": [
                    {"type": "reasoning.text", "index": 0, "text": "hm", "signature": sign("fake", "hm")}
                ]
            },
        ),
    ],
)
def test_reasoning_goes_back_in_the_field_that_it_came_in(host, model, vendor, returned):
    through(host, model, vendor)
    model.script([thinking("hm"), call("Bash", command="true")], "ok")
    host.turn()
    assert returned.items() <= model.requests[1].items[-2].items()


def test_gemini_gets_its_own_signature_back_and_a_pass_for_another_models_call(host, model):
    model.script(call("Bash", command="true"), "ok", [call("Bash", command=":")] * 2, "ok")
    host.turn()
    through(host, model, "gemini")
    host.turn()
    calls = [each for message in model.requests[-1].items for each in message.get("tool_calls", ())]
    signatures = [each.get("extra_content", {}).get("google", {}).get("thought_signature") for each in calls]
    assert signatures == [SKIP_SIGNATURE, sign("fake", "Bash"), None]


def test_claude_through_openrouter_gets_cache_marks_and_one_backend(host, model):
    through(host, model, "openrouter")
    model.script(call("Bash", command="true"), "ok")
    host.turn(model="anthropic/claude-sonnet-4.6", effort="high")
    request = model.requests[1]
    marked = [each["role"] for each in request.items if "cache_control" in json.dumps(each)]
    assert (marked, request.headers["x-session-id"]) == (["system", "user", "tool"], "chat")
    assert request.body["reasoning"] == {"effort": "high"}


@pytest.mark.parametrize("form", OPENAI, indirect=True)
def test_images_reach_the_model_from_the_user_and_from_a_result(host, model, form):
    host.handlers["tool.call"] = lambda params: {"content": [text("shot"), png(5)]}
    model.script([call("Echo"), call("Bash", command="true")], "ok")
    host.turn(input=[png(3), text("look")], host_tools=[ECHO])
    for image in (png(3), png(5)):
        assert f"data:image/png;base64,{image['source']['data']}".encode() in model.requests[1].raw


@pytest.mark.parametrize("form", OPENAI, indirect=True)
def test_long_names_and_ids_are_mapped_both_ways(host, model, form):
    name = "mcp__server__" + "very_long_" * 9
    host.handlers["tool.call"] = lambda params: {"content": params["call"]["name"]}
    offered = lambda body: body["tools"][0].get("function", body["tools"][0])["name"]  # noqa: E731
    model.script(lambda body: call(offered(body), id="i" * 64), "ok")
    host.turn(native_tools=[], host_tools=[ECHO | {"name": name}])
    assert model.requests[1].result_texts == [name]


def test_tools_past_the_limit_are_left_out_by_name(host, model):
    model.script("ok")
    tools = [ECHO | {"name": f"t{n}"} for n in range(130)]
    turn = host.turn(endpoint=model.endpoint("chat"), native_tools=[], host_tools=tools, deltas=True)
    assert [notice["message"].rpartition(": ")[2] for notice in turn.all("notice")] == ["t128, t129"]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (
            "chat",
            {
                "max_tokens": 9,
                "reasoning_effort": "low",
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "answer", "schema": SCHEMA, "strict": False},
                },
            },
        ),
        (
            "responses",
            {
                "max_output_tokens": 16,
                "reasoning": {"effort": "low", "summary": "auto"},
                "text": {
                    "format": {"type": "json_schema", "name": "answer", "schema": SCHEMA, "strict": False}
                },
            },
        ),
    ],
    indirect=["form"],
)
def test_fields_written_for_messages_are_translated(host, model, form, expected):
    model.script("{}")
    output = {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}}
    fields = {"thinking": {"type": "adaptive"}, "output_config": output, "tool_choice": {"type": "any"}}
    host.turn(request=fields | {"max_tokens": 9, "temperature": 0})
    assert (expected | {"temperature": 0, "tool_choice": "required"}).items() <= model.requests[
        0
    ].body.items()


def test_summaries_and_branches_do_not_inherit_the_answers_schema(host, model, form):
    output = {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}}
    host.defaults["request"] = {"max_tokens": 99, "output_config": output}
    model.script(call("Branch", task="look"), "found", "{}", "Summary.")
    host.turn()
    assert host.compact()["summary"] == "Summary."
    assert [b"json_schema" in request.raw for request in model.requests] == [True, False, True, False]
    assert all(b'"low"' in request.raw for request in model.requests)
    assert model.requests[2].result_texts == ["found"]


@pytest.mark.parametrize("form", OPENAI, indirect=True)
def test_no_call_runs_after_the_output_limit(host, model, project, form):
    model.script(
        Reply(call("Bash", command="touch ran"), call("Bash", '{"c'), stop_reason="max_tokens"), "ok"
    )
    assert host.turn().all("message.end")[0]["stop_reason"] == "max_tokens"
    assert ["output limit" in result for result in model.requests[1].result_texts] == [True, True]
    assert not (project / "ran").exists()


def test_a_broken_stream_is_retried_and_nothing_of_it_runs(host, model, project, form):
    model.script(
        Status(429, headers={"retry-after-ms": "1"}), Reply(call("Bash", command="touch ran"), Break()), "ok"
    )
    assert len(host.turn().all("retry")) == 2 and not (project / "ran").exists()


@pytest.mark.parametrize(
    ("form", "spoken"), [(a, b) for a in PATHS for b in PATHS if a != b], indirect=["form"]
)
def test_a_reply_in_another_format_ends_the_turn_at_once(host, model, form, spoken):
    streams = {"messages": events_of, "chat": chat_stream, "responses": responses_stream}
    model.script(Stream(streams[spoken](Reply("hello"))))
    assert f"--format {spoken}" in host.turn(reason="error").end["error"]["message"]
    assert len(model.requests) == 1
