"""What the fake endpoint can be told to answer, and the stream of events that an answer becomes."""

import json
import threading
from dataclasses import dataclass, field

PIECE_CHARS = 16
MAX_PIECES = 8


def text(words: str) -> dict:
    return {"type": "text", "text": words}


def thinking(thought: str) -> dict:
    """The endpoint signs it."""
    return {"type": "thinking", "thinking": thought}


def call(name: str, input: dict | str | None = None, /, *, id: str | None = None, **arguments) -> dict:
    """The endpoint gives it an id if it has none. A string for `input` is streamed as it is, JSON or not."""
    return {"type": "tool_use", "id": id, "name": name, "input": arguments if input is None else input}


class Gate:
    """Holds a stream until the test releases it. One that is never released is a stall."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def wait(self, seconds=60):
        assert self.reached.wait(seconds), "the stream never reached the gate"

    def release(self):
        self.released.set()


class Break:
    """Drops the connection in mid-stream."""


class Reply:
    """A message. Its parts are blocks or strings, with perhaps a `Gate` or a `Break` between two.

    `inside` puts a gate, a break or an event into the last block, after its first delta.
    """

    def __init__(self, *parts, stop_reason: str | None = None, usage: dict | None = None, inside=None):
        self.parts = [text(part) if isinstance(part, str) else part for part in parts]
        self.stop_reason, self.usage, self.inside = stop_reason, usage or {}, inside


@dataclass
class Stream:
    """Sent as they are: a dict as an event and bytes as a chunk, with any gates and breaks."""

    items: list
    content_type: str = "text/event-stream"


@dataclass
class Status:
    """A plain response. By default its body is an error in Anthropic's form."""

    code: int
    body: dict | str | bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)


def error(message: str, kind: str = "api_error") -> dict:
    """Serves as a body and as an event."""
    return {"type": "error", "error": {"type": kind, "message": message}}


def sse(event: dict) -> bytes:
    data = json.dumps(event, ensure_ascii=False)
    return f"event: {event.get('type')}\ndata: {data}\n\n".encode(errors="backslashreplace")


def events_of(reply: Reply, model: str = "fake", input_tokens: int = 0) -> list:
    """For a reply whose calls have ids and whose thinking is signed."""
    blocks = [part for part in reply.parts if isinstance(part, dict)]
    usage = {
        "input_tokens": input_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
        "output_tokens": max(1, len(json.dumps(blocks)) // 4),
    } | reply.usage
    message = {"id": "msg_fake", "type": "message", "role": "assistant", "model": model, "content": []}
    message |= {"stop_reason": None, "stop_sequence": None, "usage": usage | {"output_tokens": 1}}
    items = [{"type": "message_start", "message": message}, {"type": "ping"}]
    index = 0
    for part in reply.parts:
        if not isinstance(part, dict):
            items.append(part)
            continue
        events = _block_events(part, index)
        index += 1
        if reply.inside and index == len(blocks):
            events.insert(min(2, len(events) - 1), reply.inside)
        items += events
    usual = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    delta = {"stop_reason": reply.stop_reason or usual, "stop_sequence": None}
    return [*items, {"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]


def _block_events(block: dict, index: int) -> list[dict]:
    start, deltas = block, []
    if block["type"] == "text":
        start, deltas = text(""), _deltas("text_delta", "text", block["text"])
    elif block["type"] == "thinking":
        start = block | {"thinking": "", "signature": ""}
        deltas = _deltas("thinking_delta", "thinking", block["thinking"])
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    elif block["type"] == "tool_use":
        start, deltas = (
            block | {"input": {}},
            _deltas("input_json_delta", "partial_json", arguments_of(block)),
        )
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def _deltas(kind: str, key: str, whole: str) -> list[dict]:
    return [{"type": kind, key: piece} for piece in pieces_of(whole)]


def pieces_of(whole: str) -> list[str]:
    size = max(PIECE_CHARS, len(whole) // MAX_PIECES)
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def arguments_of(call: dict) -> str:
    arguments = call["input"] or ""  # A call without arguments streams no JSON.
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
