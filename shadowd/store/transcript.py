"""The model's context, as a fold over log entries. No I/O, no clock: the same log gives the same request."""

from dataclasses import dataclass, field, replace
from typing import Any

from shadowd.jsonbytes import Json, encode
from shadowd.model.blocks import (
    THINKING,
    Content,
    as_blocks,
    count_chars,
    images_in,
    of_type,
    result_block,
    text_block,
    user_message,
)
from shadowd.model.request import Message
from shadowd.store.versions import Versions
from shadowd.store.wire import Line

CHARS_PER_TOKEN = 4
INTERRUPTED = "Interrupted: the harness restarted."
DROPPED_IMAGE = text_block("[An image was here. It was removed because a request can hold only so many.]")


@dataclass(frozen=True)
class ChatSettings:
    """What a request holds beside its messages, and what the context engine needs to know of it."""

    system: list[Json] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    keep_latest: list[str] = field(default_factory=list)
    cap: int = 30_000
    cache_mark: Json | None = field(default_factory=lambda: {"type": "ephemeral"})
    built_in: Json | None = None  # What the built-in prompt was made for, if `system` is that.

    @classmethod
    def from_entry(cls, entry: Json) -> "ChatSettings":
        return cls(**{name: entry[name] for name in cls.__dataclass_fields__ if name in entry})

    def to_entry(self) -> Json:
        return {"kind": "settings", **vars(self)}


@dataclass(frozen=True, slots=True)
class Answer:
    """A call and its result, as they stand in the context."""

    call: Json
    content: Content
    is_error: bool
    step: int
    position: int  # Of the message that holds the result.
    chars: int
    notes: Json  # Logged beside the result: `seen` and `overflow_path`.
    faded: bool = False


@dataclass
class Transcript:
    settings: ChatSettings = field(default_factory=ChatSettings)
    versions: Versions = field(default_factory=Versions)
    call_ids: set[str] = field(default_factory=set)
    cursor: Any = None
    cwd: str | None = None
    last_model_call_at: int | None = None
    request: list[Json] = field(default_factory=list)  # The user's latest input, and the steers since.
    ledger: Json = field(default_factory=dict)
    compacted_since_settings: bool = False
    # All below starts afresh at a compaction.
    messages: list[Message] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)
    open_calls: list[Json] = field(default_factory=list)
    steps: int = 0
    gauge: int = 0
    images: int = 0
    _message_chars: int = 0
    _settings_chars: int = 0
    _report: tuple[int, int] = (0, 0)  # The model's last count of tokens, and our count of characters then.

    @property
    def tokens(self) -> int:
        reported, chars_then = self._report
        return max(0, reported + (self._message_chars + self._settings_chars - chars_then) // CHARS_PER_TOKEN)

    @property
    def has_thinking(self) -> bool:
        return any(block["type"] in THINKING for each in self.messages for block in as_blocks(each.content))

    def copy(self) -> "Transcript":
        return replace(
            self,
            versions=self.versions.copy(),
            call_ids=set(self.call_ids),
            messages=list(self.messages),
            answers=dict(self.answers),
        )

    def after(self, *entries: Json) -> "Transcript":
        """What this would become, were these logged."""
        draft = self.copy()
        for entry in entries:
            draft.apply(Line.of(entry))
        return draft

    def interruption(self) -> list[Json]:
        """The entry, if one is needed, that answers calls whose results never reached the log."""
        results = [result_block(call["id"], INTERRUPTED, True) for call in self.open_calls]
        return [{"kind": "message", "message": user_message(results)}] if results else []

    def apply(self, line: Line) -> None:
        entry = line.entry
        match entry["kind"]:
            case "message":
                self._add(Message.of(entry["message"], line.raw_message), entry)
            case "model_call":
                self.last_model_call_at = int(entry["at"])
                if entry.get("tokens"):
                    self._report = int(entry["tokens"]), self._message_chars + self._settings_chars
            case "cursor":
                self.cursor = entry["cursor"]
            case "turn":
                self.cwd, self.request = entry["cwd"], []
            case "settings":
                self.settings, self.compacted_since_settings = ChatSettings.from_entry(entry), False
                self._settings_chars = count_chars(self.settings.system) + len(encode(self.settings.tools))
            case "fade":
                self._fade(entry["stubs"])
            case "drop_thinking":
                self._drop_thinking()
            case "drop_images":
                self._drop_images(entry["count"])
            case "compaction":
                self._restart(Message.of(entry["message"], line.raw_message), entry)

    def _add(self, message: Message, entry: Json) -> None:
        results = of_type(message.content, "tool_result")
        if self.open_calls and not results:
            self.apply(Line.of(*self.interruption()))
        elif message.role == "user" and not self.open_calls:
            self._trim_unfinished()
        calls = {call["id"]: call for call in self.open_calls}
        for result in results:
            if call := calls.get(result["tool_use_id"]):
                self._answer(call, result, entry.get("notes", {}).get(call["id"], {}))
        self.open_calls = of_type(message.content, "tool_use")
        self.call_ids.update(call["id"] for call in self.open_calls)
        self.steps += message.role == "assistant"
        self.gauge = entry.get("gauge", self.gauge)
        self.versions.tell(entry.get("files_told", {}))
        if self.cwd is None and message.role == "user" and not results:  # A log without `turn` entries.
            self.request = as_blocks(message.content)
        self._append(message, entry)

    def _append(self, message: Message, entry: Json) -> None:
        if from_user := entry.get("from_user"):
            self.request = [*self.request, *as_blocks(message.content)[-from_user:]]
        self.messages.append(message)
        self._count(message, +1)

    def _answer(self, call: Json, result: Json, notes: Json) -> None:
        content, is_error = result.get("content", ""), bool(result.get("is_error"))
        position, chars = len(self.messages), count_chars(content)
        self.answers[call["id"]] = Answer(call, content, is_error, self.steps, position, chars, notes)
        for view in notes.get("seen", ()):
            self.versions.record(view, call["id"], self.steps)

    def _trim_unfinished(self) -> None:
        """A stopped message can end in thinking, or in a server's unanswered call. The API refuses both."""
        if self.messages and self.messages[-1].role == "assistant":
            kept = list(as_blocks(self.messages[-1].content))
            while kept and kept[-1]["type"] in (*THINKING, "server_tool_use"):
                kept.pop()
            if len(kept) < len(as_blocks(self.messages[-1].content)):
                self._rewrite(-1, kept)

    def _fade(self, stubs: dict[str, str]) -> None:
        def with_stub(block: Json) -> Json:
            stub = block["type"] == "tool_result" and stubs.get(block["tool_use_id"])
            return block | {"content": stub} if stub else block

        faded = [self.answers[call_id] for call_id in stubs if call_id in self.answers]
        for answer in faded:
            stub = stubs[answer.call["id"]]
            for_ledger = answer.call["name"] in self.settings.keep_latest
            content = answer.content if for_ledger else stub
            self.answers[answer.call["id"]] = replace(answer, content=content, chars=len(stub), faded=True)
        for position in {answer.position for answer in faded}:
            blocks = as_blocks(self.messages[position].content)
            self._rewrite(position, [with_stub(block) for block in blocks])
        self.versions.fade(stubs)

    def _drop_thinking(self) -> None:
        for position, message in enumerate(self.messages):
            kept = [block for block in as_blocks(message.content) if block["type"] not in THINKING]
            if len(kept) < len(as_blocks(message.content)):
                self._rewrite(position, kept)

    def _drop_images(self, count: int) -> None:
        """Replaces the oldest `count` images."""
        keep = self.images - count

        def without_images(block: Json) -> Json:
            nonlocal count
            if block["type"] == "image" and count > 0:
                count -= 1
                return DROPPED_IMAGE
            if block["type"] == "tool_result" and isinstance(block.get("content"), list):
                return block | {"content": [without_images(inner) for inner in block["content"]]}
            return block

        for position, message in enumerate(self.messages):
            if self.images > keep and any(images_in(message.content)):
                self._rewrite(position, [without_images(block) for block in as_blocks(message.content)])

    def _restart(self, message: Message, entry: Json) -> None:
        self.messages, self.answers, self.open_calls = [], {}, []
        self.steps = self.gauge = self.images = self._message_chars = 0
        self._report, self.compacted_since_settings = (0, 0), True
        self.ledger = entry.get("ledger") or self.ledger
        self.versions.fade()
        self._append(message, entry)

    def _rewrite(self, position: int, content: list[Json]) -> None:
        """A message that is left empty keeps its place here, and is not sent."""
        self._count(self.messages[position], -1)
        self.messages[position] = self.messages[position].with_content(content)
        self._count(self.messages[position], +1)

    def _count(self, message: Message, sign: int) -> None:
        self._message_chars += sign * message.chars
        self.images += sign * sum(1 for _ in images_in(message.content))
