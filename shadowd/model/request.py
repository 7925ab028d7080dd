"""The body of a request, spliced together from logged bytes, with its cache marks. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shadowd.jsonbytes import Json, encode, map_strings, well_formed
from shadowd.model.blocks import THINKING, Content, as_blocks, count_chars

MAX_CACHE_MARKS = 4
CACHE_LOOKBACK_BLOCKS = 20
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: Content
    raw: bytes  # What is sent. Encoding it again could change a byte, and with it the cached prefix.
    chars: int

    @classmethod
    def of(cls, message: Json, raw: bytes | None = None) -> "Message":
        """Every message passes here on its way to a request, so here lone surrogates are replaced."""
        raw = raw or encode(message)
        if _SURROGATE.search(raw) and (mended := map_strings(message, well_formed)) != message:
            message, raw = mended, encode(mended)
        return cls(message["role"], message["content"], raw, count_chars(message["content"]))

    def with_content(self, content: Content) -> "Message":
        return Message.of({"role": self.role, "content": content})


def cache_mark(mode: str, ttl: str | None) -> Json | None:
    return None if mode == "off" else {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})


def own_marks(system: Sequence[Json], fields: Json) -> list[Json]:
    """The cache marks that the host has placed itself."""
    return [mark for part in (*system, fields) if isinstance(mark := part.get("cache_control"), dict)]


def build_body(
    model: str,
    system: list[Json],
    tools: list[Json],
    messages: Sequence[Message],
    fields: Json,
    mark: Json | None,
) -> bytes:
    messages = [message for message in messages if message.content]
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
