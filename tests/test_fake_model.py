"""The fake endpoint is the judge of every other test, so it is held to the real one's ways here."""

import base64
import io

import anthropic
import httpx
import openai
import pytest
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from PIL import Image
from pydantic import TypeAdapter

from tests.support import model_openai_rules, model_rules
from tests.support.fake_model import FakeModel
from tests.support.model_replies import Break, Gate, Reply, Status, call, text, thinking

MARK = {"cache_control": {"type": "ephemeral"}}
USE = call("Read", id="a", file_path="x")
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "1"}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


HELLO = user(text("hello"))


def request(*messages, **fields):
    return {"model": "m", "max_tokens": 2000, "stream": True, "messages": list(messages), **fields}


def image(width, media_type="image/png"):
    file = io.BytesIO()
    Image.new("L", (width, 1)).save(file, "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def post(model, body):
    return httpx.post(model.url, json=body, trust_env=False)


def test_the_official_sdk_parses_its_stream_and_errors(model):
    blocks = [
        thinking("Let me look at that file."),
        text("Reading 😀\u2028 the file now."),
        USE,
        call("Now", id="b"),
    ]
    model.script(Reply(*blocks, usage={"output_tokens": 7}), Status(429))
    sdk = anthropic.Anthropic(api_key="dummy", base_url=model.base_url, max_retries=0)
    with sdk.messages.stream(model="m", max_tokens=9, messages=[HELLO]) as stream:
        message = stream.get_final_message()
    blocks[0] |= {"signature": model_rules.signature(model.requests[0].body, blocks[0]["thinking"])}
    assert [block.model_dump(exclude_none=True) for block in message.content] == blocks
    assert (message.stop_reason, message.usage.output_tokens) == ("tool_use", 7)
    with pytest.raises(anthropic.RateLimitError):
        sdk.messages.create(**request(HELLO))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (request(HELLO, assistant(USE)), "without `tool_result`"),
        (request(HELLO, assistant(USE), HELLO), "without `tool_result`"),
        (request(user(RESULT)), "unexpected"),
        (request(user({"type": "resource_link"})), "expected tags"),
        (
            request(HELLO, assistant(USE), user(RESULT | {"content": [image(1)], "is_error": True})),
            "type `text`",
        ),
        (request(HELLO, tools=[{"name": "a", "input_schema": {"type": "object", "anyOf": []}}]), "top level"),
        (
            request(
                HELLO, tools=[{"name": "a", "input_schema": {"type": "object", "properties": {"$": {}}}}]
            ),
            "keys",
        ),
        (request(HELLO, assistant(USE), user(RESULT, RESULT)), "repeated"),
        (request(HELLO, assistant(USE), user(text("x"), RESULT)), "come first"),
        (request(HELLO, assistant(USE), user(RESULT), assistant(USE), user(RESULT)), "unique"),
        (request(HELLO, assistant(USE | {"id": "a.b"})), "must match"),
        (request(HELLO, assistant(USE), user(RESULT | {"content": "", "is_error": True})), "cannot be empty"),
        (request(HELLO, assistant(USE), user(RESULT | {"content": [text("")]})), "non-whitespace"),
        (request(user()), "non-empty"),
        (request(user(text(" \n"))), "non-whitespace"),
        (request(HELLO, system=[text("")]), "non-whitespace"),
        (request(user(text("x") | {"step": 1})), "Extra inputs"),
        (request(user(image(1, "image/jpeg"))), "media type"),
        (request(user(image(8001))), "8000 pixels"),
        (request(user(*[image(2001)] * 21)), "2000 pixels"),
        (request(user(*[text("x") | MARK] * 5)), "maximum of 4"),
        (request(HELLO, assistant(thinking("x") | {"signature": "s"} | MARK), HELLO), "Extra inputs"),
        (request(HELLO, thinking={"type": "enabled", "budget_tokens": 2000}), "budget_tokens"),
        (request(HELLO, max_tokens=None), "max_tokens"),
        (request(user(text("x" * 400_000))), "prompt is too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_refuses(body, reason):
    with pytest.raises(model_rules.Refused, match=reason):
        model_rules.check(body, context_window=100_000)


def test_only_a_lone_surrogate_is_refused():
    assert model_rules.parse(rb'{"a": "\ud83d\ude00 \\ud83d"}') == {"a": "😀 \\ud83d"}
    with pytest.raises(model_rules.Refused, match="surrogate"):
        model_rules.parse(rb'{"a": "\ud83d"}')


def test_a_signature_holds_only_after_its_own_prefix():
    def signed(*before):
        return thinking("hm") | {"signature": model_rules.signature(request(*before), "hm")}

    first = assistant(signed(HELLO), USE)
    second = assistant(signed(HELLO, first, user(RESULT)), text("done"))
    model_rules.check(
        request(user(text("hello") | MARK), first, user(RESULT), second, HELLO, HELLO), signatures=True
    )
    faded = user(RESULT | {"content": "faded"})
    model_rules.check(request(HELLO, assistant(USE), faded, assistant(text("done")), HELLO), signatures=True)
    for stale in (
        request(HELLO, first, faded, second, HELLO),
        request(HELLO, first, user(RESULT), system="new"),
    ):
        with pytest.raises(model_rules.Refused, match="Invalid `signature`"):
            model_rules.check(stale, signatures=True)


def test_an_unexpected_refusal_fails_the_test():
    with pytest.raises(AssertionError, match="non-empty"), FakeModel() as model:
        status = post(model, request(user())).status_code
    assert status == 400


def test_a_stream_can_be_held_and_broken(model):
    gate = Gate()
    model.script(Reply("first", gate, "second", Break()))
    with httpx.stream("POST", model.url, json=request(HELLO), trust_env=False) as response:
        lines = response.iter_lines()
        assert any("content_block_stop" in line for line in lines)
        gate.wait()
        gate.release()
        assert any("second" in line for line in lines)
        with pytest.raises(httpx.RemoteProtocolError):
            list(lines)


SAID = {"role": "user", "content": "hello"}
THINKS_AND_CALLS = Reply(
    thinking("Let me look at that file."),
    "Reading 😀\u2028 the file now.",
    USE,
    usage={"input_tokens": 3, "cache_read_input_tokens": 4},
)


def sdk_of(model):
    client = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(api_key="dummy", base_url=f"{model.base_url}/v1", max_retries=0, http_client=client)


def test_openais_sdk_parses_its_chat_stream(model):
    model.script(THINKS_AND_CALLS)
    with sdk_of(model).chat.completions.stream(model="m", messages=[SAID]) as stream:
        for event in stream:
            if event.type == "chunk":
                ChatCompletionChunk.model_validate(event.chunk.to_dict())
        completion = stream.get_final_completion()
    (choice,), usage = completion.choices, completion.usage
    (asked,) = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == ("Reading 😀\u2028 the file now.", "tool_calls")
    assert (asked.id, asked.function.name, asked.function.arguments) == ("a", "Read", '{"file_path": "x"}')
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (7, 4)


def test_openais_sdk_parses_its_responses_stream_and_may_send_the_items_back(model):
    model.script(THINKS_AND_CALLS, THINKS_AND_CALLS, "ok")
    sdk, asking = sdk_of(model), {"model": "m", "input": [SAID | {"type": "message"}], "store": False}
    with sdk.responses.stream(**asking) as stream:
        assert stream.get_final_response().output_text == "Reading 😀\u2028 the file now."
    events = [event.to_dict() for event in sdk.responses.create(**asking, stream=True)]
    response = TypeAdapter(list[ResponseStreamEvent]).validate_python(events)[-1].response
    assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]
    asking["input"] += [*events[-1]["response"]["output"], OUTPUT]
    assert list(sdk.responses.create(**asking, stream=True))[-1].type == "response.completed"


def asks(call_id="a", **more):
    function = {"name": "Read", "arguments": "{}"}
    calls = [{"id": call_id, "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls} | more


def answers(call_id="a", content="1"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def tools(name="a", **schema):
    return {
        "tools": [{"type": "function", "function": {"name": name, "parameters": {"type": "object"} | schema}}]
    }


@pytest.mark.parametrize(
    ("messages", "fields", "vendor", "reason"),
    [
        ([asks()], {}, None, "did not have response"),
        ([asks(), SAID, answers()], {}, None, "did not have response"),
        ([answers()], {}, None, "must be a response"),
        ([asks("a" * 41), answers("a" * 41)], {}, None, "id must match"),
        ([asks(tool_calls=[], content="x")], {}, None, "empty array"),
        ([{"role": "assistant", "content": ""}], {}, None, "needs content"),
        ([asks(), answers(content=[{"type": "image_url"}])], {}, None, "cannot hold"),
        ([{"role": "developer", "content": "x"}], {}, None, "role"),
        ([user(text("x"))], {}, None, "must be a string"),
        ([], {"tools": []}, None, "1 to 128"),
        ([], {"tools": tools()["tools"] * 129}, None, "1 to 128"),
        ([], tools("a" * 65), None, "name must match"),
        ([], tools(anyOf=[]), None, "top level"),
        ([], tools(properties={"x": {"type": "array"}}), None, "missing items"),
        ([], {"reasoning_effort": "max"}, None, "reasoning_effort"),
        ([], {"store": False}, "groq", "Unknown parameter"),
        ([], {"max_tokens": 5}, "openai", "Unknown parameter"),
        ([], {"prompt_cache_key": "k" * 65}, "openai", "too long"),
        ([asks(reasoning_content="x"), answers()], {}, "groq", "Unknown parameter"),
        ([asks(), answers()], {}, "deepseek", "Missing reasoning_content"),
        ([asks(), answers()], {}, "gemini", "thought_signature"),
        ([asks(), answers()], {}, "mistral", "id must match"),
        ([asks("a" * 9), answers("a" * 9), SAID], {}, "mistral", "after role 'tool'"),
        ([asks(reasoning_details=[{"text": "x"}]), answers()], {}, "openrouter", "signature"),
    ],
)
def test_what_chat_completions_refuses(messages, fields, vendor, reason):
    with pytest.raises(model_rules.Refused, match=reason):
        model_openai_rules.check_chat({"model": "m", "messages": [SAID, *messages]} | fields, vendor)


CALL = {"type": "function_call", "call_id": "a", "name": "Read", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "1"}
REASONING = {"type": "reasoning", "id": "rs_1_0", "summary": []}
SIGNED = REASONING | {"encrypted_content": model_openai_rules.sign("m", "rs_1_0")}
FOLLOWS = CALL | {"id": "fc_1_1r"}


@pytest.mark.parametrize(
    ("items", "fields", "reason"),
    [
        ([CALL], {}, "No tool output"),
        ([OUTPUT], {}, "No tool call"),
        ([SIGNED], {}, "required following item"),
        ([SIGNED, CALL, OUTPUT], {}, "required following item"),
        ([FOLLOWS, OUTPUT], {}, "required 'reasoning' item"),
        ([REASONING, FOLLOWS, OUTPUT], {}, "not found"),
        ([SIGNED, FOLLOWS, OUTPUT], {"model": "another"}, "invalid_encrypted_content"),
        ([CALL | {"call_id": "a" * 65}], {}, "too long"),
        ([], {"max_output_tokens": 15}, "below minimum"),
        ([], tools(), "must be flat"),
    ],
)
def test_what_responses_refuses(items, fields, reason):
    body = {"model": "m", "store": False, "input": [SAID | {"type": "message"}, *items]}
    with pytest.raises(model_rules.Refused, match=reason):
        model_openai_rules.check_responses(body | fields)
