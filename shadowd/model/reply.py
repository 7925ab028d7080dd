"""Builds the model's message from its stream of events. No I/O."""

from contextlib import suppress
from dataclasses import dataclass, field

from shadowd.jsonbytes import Json, decode_object, map_strings, well_formed
from shadowd.model.blocks import MISPLACED, THINKING, is_blank
from shadowd.redaction import Redactor

MAX_USAGE = 10**12  # Of one field in one reply.
_OUT_OF_ROOM = ("max_tokens", "model_context_window_exceeded")
_CUT_SHORT = (*_OUT_OF_ROOM, "refusal")
_CONTEXT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
# The endpoint would refuse one of these blocks for ever, had it gained a field from another kind's delta.
_DELTAS_OF = {
    "text": ("text_delta", "citations_delta"),
    "thinking": ("thinking_delta", "signature_delta"),
    "redacted_thinking": (),
    "tool_use": ("input_json_delta",),
}


@dataclass(frozen=True)
class Reply:
    """The model's message, what it used, and why it ended."""

    blocks: list[Json]
    usage: Json = field(default_factory=dict)
    stop_reason: str | None = None
    maker: str | None = None  # To be logged with it: see `Message.maker`.

    @property
    def calls(self) -> list[Json]:
        return [block for block in self.blocks if block["type"] == "tool_use"]

    @property
    def cut_short(self) -> bool:
        return self.stop_reason in _CUT_SHORT

    @property
    def cut_off_call(self) -> str | None:
        """The id of a call that the model had no room to finish. Its input may look whole, and is not."""
        cut = self.stop_reason in _OUT_OF_ROOM and self.blocks and self.blocks[-1]["type"] == "tool_use"
        return self.blocks[-1]["id"] if cut else None

    @property
    def context_tokens(self) -> int | None:
        """The size of the context with this reply in it, if the endpoint counted its input."""
        counts = [count if isinstance(count := self.usage.get(name), int) else 0 for name in _CONTEXT_FIELDS]
        return sum(counts) if any(counts[:-1]) else None


@dataclass
class _Block:
    """A block that is still being streamed."""

    start: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)
    finished: bool = False

    def build(self) -> Json:
        block = {name: value for name, value in self.start.items() if name != "cache_control"}
        for name, pieces in self.pieces.items():
            if name != "partial_json":
                block[name] = (block.get(name) or "") + "".join(pieces)
            elif (text := "".join(pieces)).strip():
                block["input"] = decode_object(text)
        if block["type"] == "tool_use":
            block["name"] = str(block.get("name") or "unnamed")
            block["input"] = block.get("input") or {}
            if not isinstance(block["input"], dict):
                raise ValueError("it is not an object")
        built: Json = map_strings(block, well_formed)
        return built


class Assembler:
    """Collects stream events into a reply. Raises ValueError for a stream that makes no sense."""

    def __init__(self, maker: str | None = None, redactor: Redactor | None = None) -> None:
        self._maker, self.redactor = maker, redactor or Redactor()
        self.started = False
        self.ended = False
        self.stop_reason: str | None = None
        self._usage: Json = {}
        self._blocks: dict[int, _Block] = {}  # By index, since some servers interleave blocks.

    def add(self, event: Json) -> None:
        self.started = True
        match event:
            case {"type": "content_block_delta", "index": int(index), "delta": dict(delta)} if (
                index in self._blocks
            ):
                self._extend(self._blocks[index], delta)
            case {"type": "content_block_start", "index": int(index), "content_block": {"type": str()}}:
                block = event["content_block"]
                if not all(isinstance(block.get(name) or "", str) for name in ("text", "thinking")):
                    raise ValueError("a block's text is not a string")
                kind = block["type"]
                self._blocks[index] = _Block(dict(block), {kind: []} if kind in ("text", "thinking") else {})
            case {"type": "content_block_stop", "index": int(index)} if index in self._blocks:
                self._blocks[index].finished = True
            case {"type": "content_block_start" | "content_block_delta"}:
                raise ValueError(f"a {event['type']} event is malformed or out of order")
            case {"type": "message_start", "message": dict(message)}:
                self._count(message.get("usage"))
            case {"type": "message_delta"}:
                match event.get("delta"):
                    case {"stop_reason": str(reason)}:
                        self.stop_reason = reason
                self._count(event.get("usage"))
            case {"type": "message_stop"}:
                self.ended = True

    def reply(self) -> Reply:
        blocks = [self._blocks[index] for index in sorted(self._blocks)]
        if blocks and self.stop_reason in _CUT_SHORT:
            blocks[-1:] = self._salvage(blocks[-1])
        try:
            built = [block.build() for block in blocks]
        except ValueError as error:
            raise ValueError(f"a tool's input is not a JSON object: {error}") from None
        return Reply(self.redactor.json(_sendable(built)), self._usage, self.stop_reason, self._maker)

    def partial(self) -> Reply | None:
        """The blocks that were complete when the call was stopped. None if the reply had not begun."""
        kept = []
        for _, block in sorted(self._blocks.items()):
            with suppress(ValueError):
                kept += [block.build()] if block.finished else []
        return Reply(self.redactor.json(_sendable(kept)), maker=self._maker) if self.started else None

    def _salvage(self, last: _Block) -> list[_Block]:
        """What to keep of the block that the model was writing when it was cut short."""
        if last.start["type"] in THINKING and not (last.start.get("signature") or last.start.get("data")):
            return []
        if last.start["type"] == "tool_use" and self.stop_reason == "refusal":
            return []
        last.pieces.pop("partial_json", None)
        return [last]

    def _extend(self, block: _Block, delta: Json) -> None:
        match delta:
            case {"type": kind} if kind not in _DELTAS_OF.get(block.start["type"], (kind,)):
                pass
            case {"type": "signature_delta", "signature": str(signature)}:
                block.start["signature"] = signature
            case {"type": "citations_delta", "citation": citation}:
                earlier = block.start.get("citations")
                block.start["citations"] = [*(earlier if isinstance(earlier, list) else ()), citation]
            case {"type": str(kind)} if kind in _DELTA_FIELDS:
                name = _DELTA_FIELDS[kind]
                if not isinstance(piece := delta.get(name) or "", str):
                    raise ValueError(f"a {kind} holds no text")
                block.pieces.setdefault(name, []).append(piece)

    def _count(self, usage: object) -> None:
        if isinstance(usage, dict):  # Counts are running totals, and a null says nothing.
            self._usage |= {name: value for name, value in usage.items() if _is_plausible(value)}


def _is_plausible(count: object) -> bool:
    return 0 <= count <= MAX_USAGE if isinstance(count, int | float) else count is not None


def _sendable(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if not (is_blank(block) or block["type"] in MISPLACED["assistant"])]
