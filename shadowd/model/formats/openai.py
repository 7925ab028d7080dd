"""What OpenAI's two formats share: names, tools, contents and fields, and the writing of Shadow's events."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from shadowd.jsonbytes import Json, encode, map_strings, well_formed
from shadowd.model.blocks import Content, as_blocks, text_block
from shadowd.model.formats.base import Format, ImageLimits, Parser
from shadowd.model.formats.schemas import object_schema, with_array_items
from shadowd.model.prompt import Prompt

MAX_NAME_CHARS = 64
_MESSAGES_ONLY = ("thinking", "output_config", "cache_control", "context_management", "metadata", "top_k")
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


class OpenAiFormat(Format):
    """Translates the whole context for each request, the same way each time."""

    images = ImageLimits(most=100, most_of_any_size=100, small_pixels=0)
    max_tools: ClassVar[int | None] = None

    def headers(self) -> dict[str, str]:
        return {"x-session-id": self.chat} if self.vendor == "openrouter" and self.chat else {}

    def tools(self, tools: list[Json]) -> tuple[list[Json], list[str]]:
        usable = [
            tool
            | {"input_schema": {"properties": {}} | with_array_items(object_schema(tool["input_schema"]))}
            for tool in tools[: self.max_tools]
        ]
        surplus = ", ".join(tool["name"] for tool in tools[len(usable) :])
        warning = f"The endpoint takes at most {self.max_tools} tools, so these are left out: {surplus}"
        return usable, [warning] if surplus else []


def fitted(name: str, most: int = MAX_NAME_CHARS) -> str:
    """A name or id as it is, or else a plain one of at most that length that stands for it."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if plain == name and len(name) <= most else f"{plain[: most - 9]}_{digest(name)[:8]}"


def digest(text: str) -> str:
    return hashlib.sha256(encode(text)).hexdigest()


def function_of(tool: Json) -> Json:
    description = {"description": tool["description"]} if "description" in tool else {}
    return {"name": fitted(tool["name"]), **description, "parameters": tool["input_schema"]}


def split_content(content: Content) -> list[Json]:
    """Blocks of three types: text, `image` with a `url`, and `file` with a PDF's data `url`."""

    def part(block: Json) -> Json:
        match block:
            case {"type": "text", "text": text} | {
                "type": "document",
                "source": {"type": "text", "data": str(text)},
            }:
                return text_block(text)
            case {
                "type": "image" | "document",
                "source": {"type": "base64", "media_type": kind, "data": data},
            }:
                url = f"data:{kind};base64,{data}"
                return {"type": "image" if block["type"] == "image" else "file", "url": url}
            case {"type": "image", "source": {"type": "url", "url": url}}:
                return {"type": "image", "url": url}
            case {"type": "search_result", "content": list(inner)}:
                texts = [str(each.get("text", "")) for each in inner if isinstance(each, dict)]
                return text_block("\n".join([f"{block.get('title')} ({block.get('source')})", *texts]))
        return text_block(f"[A block of type {block['type']} was left out: the model cannot take it.]")

    return [part(block) for block in as_blocks(content)]


def joined_text(parts: list[Json]) -> str:
    return "\n\n".join(part["text"] for part in parts if part["type"] == "text")


def result_parts(result: Json) -> tuple[str, list[Json]]:
    """A result's text, which must say itself that it is an error, and its images and files."""
    parts = split_content(result.get("content", ""))
    text = joined_text(parts) or "(no text)"
    return f"Error: {text}" if result.get("is_error") else text, [p for p in parts if p["type"] != "text"]


class Options:
    """A request's fields, which a host may give as for Messages. Those that we do not know pass."""

    def __init__(self, fields: Json) -> None:
        self.rest = {name: value for name, value in fields.items() if name not in _MESSAGES_ONLY}
        self.max_tokens = self.rest.pop("max_tokens", None)
        self.stop = self.rest.pop("stop_sequences", None)
        self.thinking = _member(fields, "thinking", "type") in ("enabled", "adaptive")
        self.effort = _member(fields, "output_config", "effort")
        schema = _member(fields, "output_config", "format", "schema")
        self.schema = None if schema is None else {"name": "answer", "schema": schema, "strict": False}
        self.forced_tool: str | None = None
        match self.rest.get("tool_choice"):
            case {"type": "tool", "name": str(name)}:
                self.forced_tool = fitted(name)
                del self.rest["tool_choice"]
            case {"type": str(kind)} if kind in _TOOL_CHOICES:
                self.rest["tool_choice"] = _TOOL_CHOICES[kind]
        if _member(fields, "tool_choice", "disable_parallel_tool_use"):
            self.rest["parallel_tool_calls"] = False


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _member(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


class Translator(Parser):
    """Writes Shadow's events. A subclass reads one format's, and may trust their shape."""

    calls_end_together = True

    def __init__(self, model: str, prompt: Prompt) -> None:
        self._model = model
        self._tool_names = {fitted(tool["name"]): tool["name"] for tool in prompt.tools}
        self._events: list[Json] = []
        self._started = False
        self.kinds: list[str] = []  # Of each block so far.
        self._open: set[int] = set()

    @abstractmethod
    def read(self, event: Json) -> None: ...

    def feed(self, event: Json) -> list[Json]:
        return self.events_of(lambda: self.read(event))

    def events_of(self, reading: Callable[[], None]) -> list[Json]:
        if not self._started:
            self._started = True
            message: Json = {
                "id": "",
                "type": "message",
                "role": "assistant",
                "model": self._model,
                "content": [],
            }
            message |= {"stop_reason": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
            self._events.append({"type": "message_start", "message": message})
        try:
            reading()
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"an event is malformed ({error})") from None
        events, self._events = self._events, []
        return events

    def start_text(self, kind: str) -> int:
        return self.start({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))

    def start_call(self, call_id: object, name: str, index: int | None = None) -> int:
        name = self._tool_names.get(name, name)
        return self.start({"type": "tool_use", "id": str(call_id or ""), "name": name, "input": {}}, index)

    def start(self, block: Json, index: int | None = None) -> int:
        """Returns the new block's index. Given an `index`, that block begins again."""
        if index is None:
            index = len(self.kinds)
            self.kinds.append(block["type"])
        self._open.add(index)
        self._events.append({"type": "content_block_start", "index": index, "content_block": block})
        return index

    def extend(self, index: int, text: str) -> None:
        if text:
            kind, name = _DELTAS[self.kinds[index]]
            self._events.append(
                {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: text}}
            )

    def stop(self, index: int) -> None:
        if index in self._open:
            self._open.remove(index)
            self._events.append({"type": "content_block_stop", "index": index})

    def fail(self, error: Any) -> None:
        error = error if isinstance(error, dict) else {"message": str(error)}
        self._events.append({"type": "error", "error": {"type": "api_error"} | error})

    def finish(self, reason: str | None, usage: Json, extras: Json, explanation: str | None = None) -> None:
        """`reason` is None for a whole reply. `usage` is in either format's own words."""
        for index in sorted(self._open):
            self.stop(index)
        reason = reason or ("tool_use" if "tool_use" in self.kinds else "end_turn")
        delta: Json = {"stop_reason": reason, "stop_sequence": None}
        if explanation:
            delta["stop_details"] = {"type": "refusal", "explanation": explanation}
        self.extras, self.own_usage = map_strings(extras, well_formed), usage
        self._events += [
            {"type": "message_delta", "delta": delta, "usage": _usage(usage)},
            {"type": "message_stop"},
        ]


def arguments_text(arguments: object) -> str:
    """Some servers send the object itself."""
    return (
        arguments if isinstance(arguments, str) else "" if arguments is None else encode(arguments).decode()
    )


def _usage(usage: Json) -> Json:
    """OpenAI counts cached tokens as part of the input, and Shadow beside it."""
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    written = details.get("cache_write_tokens") or 0
    prompt = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
    output = usage.get("completion_tokens") or usage.get("output_tokens") or 0
    return {
        "input_tokens": max(0, prompt - read - written),
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": max(output, (usage.get("total_tokens") or 0) - prompt),  # Gemini's omits thinking.
    }
