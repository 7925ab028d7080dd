import json

from shadowd.model.formats.messages import Messages
from shadowd.model.prompt import Message, Prompt, cache_mark

MARK = {"type": "ephemeral"}
SYSTEM = [{"type": "text", "text": "be brief"}]
TOOLS = [{"name": "a"}, {"name": "b"}]


def said(role, *texts):
    return Message.of({"role": role, "content": [{"type": "text", "text": text} for text in texts]})


def marks(messages, system=SYSTEM, mark=MARK):
    """Each mark by the name or text of what carries it."""
    body = json.loads(Messages("m").body(Prompt(system, TOOLS, messages, mark), {}))
    blocks = [b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]]
    parts = [*body["tools"], *body["system"], *blocks]
    return {
        part.get("name") or part["text"]: part["cache_control"] for part in parts if "cache_control" in part
    }


def test_keys_come_in_order_and_logged_bytes_go_in_unchanged():
    raw = b'{ "role": "user", "content": "caf\\u00e9" }'
    body = Messages("m").body(
        Prompt(SYSTEM, TOOLS, [Message.of(json.loads(raw), raw)], MARK), {"max_tokens": 5}
    )
    assert list(json.loads(body)) == ["model", "system", "tools", "messages", "stream", "max_tokens"]
    assert raw in body


def test_marks_go_on_the_last_tool_system_block_and_message_block():
    hour = cache_mark("auto", "1h")
    assert marks([said("user", "x", "y")], mark=hour) == dict.fromkeys(
        ["b", "be brief", "y"], MARK | {"ttl": "1h"}
    )
    assert marks([said("user", "x")], mark=cache_mark("off", None)) == {}


def test_thinking_and_string_content_are_never_marked():
    for content in ("plain", [{"type": "thinking", "thinking": "hm", "signature": "s"}]):
        assert list(marks([Message.of({"role": "assistant", "content": content})])) == ["b", "be brief"]


def test_a_long_step_marks_where_the_last_request_ended():
    step = [said("assistant", *"0123456789"), said("user", *"ABCDEFGHIJK")]
    assert list(marks([said("user", "x"), *step])) == ["b", "be brief", "x", "K"]


def test_with_the_hosts_marks_there_are_four_at_most_and_lifetimes_only_shorten():
    hour = MARK | {"ttl": "1h"}
    system = [{"type": "text", "text": text, "cache_control": hour} for text in "123"]
    assert list(marks([said("user", "x")], [*system, *SYSTEM])) == ["1", "2", "3", "x"]
    assert marks([said("user", "x")], system[:1])["b"] == hour
