"""Content blocks. They stay plain JSON, so that kinds we don't know survive."""

import re
from collections.abc import Container, Iterator

from shadowd.jsonbytes import Json, encode

Content = str | list[Json]

THINKING = ("thinking", "redacted_thinking")
MISPLACED = {"user": ("tool_use", *THINKING), "assistant": ("tool_result", "image")}  # By role.
# The kinds that the Messages API takes from a user, inside a result, and from a model.
_USER_KINDS = ("text", "image", "document", "search_result", "tool_result", "container_upload")
_RESULT_KINDS = ("text", "image", "document", "search_result", "tool_reference", "browser_state")
_REPLY_KINDS = ("text", "tool_use", *THINKING, "compaction", "container_upload")
IMAGE_CHARS = 6400  # An image costs about 1,600 tokens at most, however long its base64 is.
MAX_CALL_ID_CHARS = 64
_NOT_IN_CALL_ID = re.compile(r"[^A-Za-z0-9_-]")


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def user_message(content: list[Json]) -> Json:
    return {"role": "user", "content": content}


def result_block(call_id: str, content: Content, is_error: bool) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return block | {"is_error": True} if is_error else block


def as_blocks(content: Content) -> list[Json]:
    return [text_block(content)] if isinstance(content, str) else content


def of_type(content: Content, kind: str) -> list[Json]:
    return [block for block in as_blocks(content) if block.get("type") == kind]


def text_of(content: Content) -> str:
    return "\n".join(block["text"] for block in of_type(content, "text"))


def is_blank(block: Json) -> bool:
    return block.get("type") == "text" and not block.get("text", "").strip()


def is_content(value: object) -> bool:
    """Whether it is text or blocks, with the fields that we read in the kinds that we know."""
    return isinstance(value, str) or (isinstance(value, list) and all(map(_is_block, value)))


def _is_block(value: object) -> bool:
    match value:
        case {"type": "text", "text": str()} | {
            "type": "tool_use",
            "id": str(),
            "name": str(),
            "input": dict(),
        }:
            return True
        case {"type": "tool_result", "tool_use_id": str(), **rest}:
            return is_content(rest.get("content", ""))
        case {"type": str(kind)}:
            return kind not in ("text", "tool_use", "tool_result")
    return False


def as_known_kind(block: Json, kinds: Container[str] = _USER_KINDS) -> Json:
    """A block in MCP's form as one of ours. Any other that is unknown becomes a note."""
    match block:
        case {"type": "image", "data": str(data), "mimeType": str(media_type)} if "source" not in block:
            return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
        case {"type": kind} if kind in kinds:
            return block
        case {"type": "resource_link", "uri": str(uri)}:
            return text_block(f"[A link to {block.get('name') or 'a resource'}: {uri}]")
        case {"resource": {"text": str(text)}} | {"text": str(text)} if text.strip():
            return text_block(text)
    return text_block(f"[A block of type {block['type'][:80]} was left out: the model cannot take it.]")


def as_result_kind(block: Json) -> Json:
    return as_known_kind(block, _RESULT_KINDS)


def as_reply_kind(block: Json) -> Json:
    """For a model's message that a host supplies. What an endpoint sends itself is kept, whatever it is."""
    server_side = block["type"].endswith(("_tool_use", "_tool_result"))
    return block if server_side else as_known_kind(block, _REPLY_KINDS)


def sendable_user_blocks(blocks: list[Json]) -> list[Json]:
    """Without unknown kinds. An error result may hold only text, so its other blocks follow the results."""
    results, moved, others = list[Json](), list[Json](), list[Json]()
    for block in map(as_known_kind, blocks):
        if block["type"] == "tool_result" and isinstance(block.get("content"), list):
            inner = [as_result_kind(each) for each in block["content"]]
            if block.get("is_error"):
                moved += [as_known_kind(each) for each in inner if each["type"] != "text"]
                inner = of_type(inner, "text") or [text_block("(see below)")]
            block = block | {"content": inner}
        (results if block["type"] == "tool_result" else others).append(block)
    return [*results, *moved, *others]


def images_in(content: Content) -> Iterator[Json]:
    for block in as_blocks(content):
        if block.get("type") == "image":
            yield block
        elif block.get("type") == "tool_result":
            yield from images_in(block.get("content", ""))


def count_chars(content: Content) -> int:
    """The size of content, for estimating its tokens."""
    total = 0
    for block in as_blocks(content):
        match block:
            case {"type": "text", "text": str(text)} | {"type": "thinking", "thinking": str(text)}:
                total += len(text)
            case {"type": "tool_result"}:
                total += count_chars(block.get("content", ""))
            case {"type": "image"}:
                total += IMAGE_CHARS
            case _:
                total += len(encode(block))
    return total


def with_usable_ids(blocks: list[Json], taken: Container[str]) -> list[Json]:
    """Gives each call an id that is new and well-formed. Gateways send repeated and malformed ones."""
    fresh: set[str] = set()

    def repaired(call: Json) -> Json:
        call_id = stem = _NOT_IN_CALL_ID.sub("_", str(call.get("id") or "call"))[:MAX_CALL_ID_CHARS]
        count = 1
        while call_id in taken or call_id in fresh:
            count += 1
            call_id = f"{stem[: MAX_CALL_ID_CHARS - 8]}_{count}"
        fresh.add(call_id)
        return call | {"id": call_id}

    return [repaired(block) if block["type"] == "tool_use" else block for block in blocks]
