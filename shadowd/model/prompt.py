"""What is sent to the model, in Shadow's own form."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shadowd.jsonbytes import Json, encode, map_strings, well_formed
from shadowd.model.blocks import Content, count_chars

MAX_CACHE_MARKS = 4
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


@dataclass(frozen=True, slots=True)
class Message:
    """A message of the context, with the bytes that were logged for it."""

    role: str
    content: Content
    raw: bytes  # What is sent. Encoding it again could change a byte, and with it the cached prefix.
    chars: int
    maker: str | None  # The model that wrote it. Its thinking and signatures mean nothing to another.

    @classmethod
    def of(cls, message: Json, raw: bytes | None = None, maker: str | None = None) -> "Message":
        """Every message passes here on its way to a request, so here lone surrogates are replaced."""
        raw = raw or encode(message)
        if _SURROGATE.search(raw) and (mended := map_strings(message, well_formed)) != message:
            message, raw = mended, encode(mended)
        return cls(message["role"], message["content"], raw, count_chars(message["content"]), maker)

    def with_content(self, content: Content) -> "Message":
        return Message.of({"role": self.role, "content": content}, maker=self.maker)


@dataclass(frozen=True)
class Prompt:
    """All that the model sees in one call."""

    system: list[Json]
    tools: list[Json]
    messages: Sequence[Message]
    cache_mark: Json | None = None


def cache_mark(mode: str, ttl: str | None) -> Json | None:
    return None if mode == "off" else {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})


def own_marks(system: Sequence[Json], fields: Json) -> list[Json]:
    """The cache marks that the host has placed itself."""
    return [mark for part in (*system, fields) if isinstance(mark := part.get("cache_control"), dict)]
