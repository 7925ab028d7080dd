"""The fake endpoint is the judge of every other test, so it is held to the real one's ways here."""

import base64
import io

import anthropic
import httpx
import pytest
from PIL import Image

from tests.support import model_rules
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
