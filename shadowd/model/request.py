"""Going away: import from `shadowd.model.prompt`."""

from collections.abc import Sequence

from shadowd.jsonbytes import Json
from shadowd.model.formats.messages import Messages
from shadowd.model.prompt import MAX_CACHE_MARKS, Message, Prompt, cache_mark, own_marks

__all__ = ["MAX_CACHE_MARKS", "Message", "build_body", "cache_mark", "own_marks"]


def build_body(
    model: str,
    system: list[Json],
    tools: list[Json],
    messages: Sequence[Message],
    fields: Json,
    mark: Json | None,
) -> bytes:
    return Messages().body(model, Prompt(system, tools, messages, mark), fields)
