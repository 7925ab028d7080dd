"""Anthropic's Messages API. Shadow's own form was taken from it, so there is little to translate."""

from collections.abc import Iterator, Sequence

from shadowd.jsonbytes import Json, decode_object, encode
from shadowd.model.blocks import THINKING, Content, as_blocks
from shadowd.model.formats.base import ImageLimits
from shadowd.model.prompt import MAX_CACHE_MARKS, Message, Prompt, own_marks

CACHE_LOOKBACK_BLOCKS = 20


class Messages:
    """Splices a request together from logged bytes, and places its cache marks."""

    name = "messages"
    images = ImageLimits(most=100, most_of_any_size=20, small_pixels=2000)

    def body(self, model: str, prompt: Prompt, fields: Json) -> bytes:
        system, tools, mark = prompt.system, prompt.tools, prompt.cache_mark
        messages = [message for message in prompt.messages if message.content]
        raws = [message.raw for message in messages]
        if mark:
            theirs = own_marks(system, fields)
            # Lifetimes may only shorten along a request, so beside the host's marks ours take theirs.
            first, last = (theirs[0], theirs[-1]) if theirs else (mark, mark)
            places: list[str | int] = [*_markable(messages, len(messages) - 1)]
            places += ["system"] if system and "cache_control" not in system[-1] else []
            places += ["tools"] if tools else []
            places += _beyond_lookback(messages)
            for place in places[: max(0, MAX_CACHE_MARKS - len(theirs))]:
                if isinstance(place, int):
                    message = messages[place]
                    raws[place] = encode({"role": message.role, "content": _marked(message.content, last)})
                elif place == "system":
                    system = _marked(system, last)
                else:
                    tools = _marked(tools, first)
        head = encode({"model": model, "system": system, "tools": tools})
        tail = encode({"stream": True} | fields)
        return b"".join((head[:-1], b',"messages":[', b",".join(raws), b"],", tail[1:]))

    def parser(self) -> "MessagesParser":
        return MessagesParser()


class MessagesParser:
    """Passes events on as they are, but for pings."""

    def feed(self, name: str, data: str) -> list[Json]:
        event = {"type": "ping"} if name == "ping" else decode_object(data)
        return [] if event.get("type") == "ping" else [event]

    def whole(self, body: Json) -> Iterator[Json] | None:
        return _events_of(body) if isinstance(body.get("content"), list) else None


def _marked(content: Content, mark: Json) -> list[Json]:
    *rest, last = as_blocks(content)
    return [*rest, last | {"cache_control": mark}]


def _markable(messages: Sequence[Message], index: int) -> list[int]:
    content = messages[index].content if index >= 0 else ""
    return [index] if isinstance(content, list) and content and content[-1]["type"] not in THINKING else []


def _beyond_lookback(messages: Sequence[Message]) -> list[int]:
    """Where the previous request ended, if the cache would not find that from this one's end."""
    blocks = 0
    for index in reversed(range(len(messages))):
        blocks += len(as_blocks(messages[index].content))
        if messages[index].role == "assistant":
            return _markable(messages, index - 1) if blocks >= CACHE_LOOKBACK_BLOCKS else []
    return []


def _events_of(message: Json) -> Iterator[Json]:
    """The stream that a message would have been, for a gateway that answers with plain JSON."""
    yield {"type": "message_start", "message": message | {"content": []}}
    for index, block in enumerate(message["content"]):
        match block:
            case {"type": "text", "text": text}:
                start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": text}]
            case {"type": "tool_use", "input": arguments}:
                delta = {"type": "input_json_delta", "partial_json": encode(arguments).decode()}
                start, deltas = block | {"input": {}}, [delta]
            case _:
                start, deltas = block, []
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message.get("stop_reason")},
        "usage": message.get("usage"),
    }
    yield {"type": "message_stop"}
