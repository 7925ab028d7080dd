"""The context engine: decides between steps what to fade, when to warn, and when to compact."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shadowd.chat.context import fading
from shadowd.chat.inbox import PendingInput
from shadowd.chat.run import AgentRun
from shadowd.errors import Failure
from shadowd.jsonbytes import Json
from shadowd.model.blocks import count_chars, result_block, text_block, user_message
from shadowd.store.transcript import CHARS_PER_TOKEN, Transcript
from shadowd.tools.base import Result

GAUGE_LEVELS = (90, 75, 50)
COMPACT_AT = 0.85


@dataclass
class ContextWindow:
    """With only a thread, as in a branch, it logs results and leaves the context alone."""

    thread: AgentRun
    window: int | None = None
    compact: Callable[[], Awaitable[object]] | None = None  # Set with `auto_compact`.
    late_report: Callable[[], str] = str  # Diagnostics that came after their edit's result.
    _may_compact: bool = True

    async def prepare(self) -> None:
        """Before a turn's first model call. `close_step` does the same for the later ones."""
        if self.window and self.thread.step == 0:
            if fade := fading.under_pressure(self.thread.transcript, self.window):
                self.thread.journal.append(*fade)
            if self._is_full(self.thread.transcript):
                await self._try_compaction()

    async def close_step(self, results: dict[str, Result], mail: PendingInput, goes_on: bool) -> None:
        """Logs a step's results and the mail, and makes room for the next step if there is one."""
        entry, fade = _results_entry(results), list[Json]()
        if report := self.late_report():
            entry["message"]["content"].append(text_block(self.thread.model.redactor.text(report)))
        if self.window and self._needs_a_look(mail.added_to(entry), self.window):
            draft = self.thread.transcript.after(mail.added_to(entry))
            if goes_on and (fade := fading.under_pressure(draft, self.window)):
                draft = draft.after(*fade)
            entry = _with_gauge(entry, draft, self.window)
            if goes_on and self._is_full(draft):
                await self.thread.deliver(PendingInput(), entry, *fade)
                if not (await self._try_compaction() or self.thread.stop.requested):
                    await self.thread.deliver(self.thread.inbox.peek(), _results_entry({}))
                return
        if mail:
            await self.thread.deliver(mail, entry, *fade)
        else:  # Nobody is told that it is safe, so the next model call need not wait for the disk.
            self.thread.journal.commit_soon(entry, *fade)

    async def make_room(self) -> bool:
        """After the endpoint refused the context as too long. Says whether it is smaller now."""
        if self.compact is None:
            return False
        if fade := fading.after_overflow(self.thread.transcript, self.window):
            self.thread.journal.append(*fade)
            if not self._is_full(self.thread.transcript):
                return True
        return await self._try_compaction() or bool(fade)

    def _needs_a_look(self, entry: Json, window: int) -> bool:
        """Most steps are far from any limit, and are spared the copying of their context."""
        tokens = self.thread.transcript.tokens + count_chars(entry["message"]["content"]) / CHARS_PER_TOKEN
        return 100 * (tokens + 1) >= min(GAUGE_LEVELS) * window

    def _is_full(self, transcript: Transcript) -> bool:
        return bool(self.window and transcript.tokens >= COMPACT_AT * self.window)

    async def _try_compaction(self) -> bool:
        """One that fails, or leaves the context full, is this turn's last. So compaction cannot loop."""
        if self.compact is None or not self._may_compact or len(self.thread.transcript.messages) < 2:
            return False
        try:
            await self.compact()
        except Failure:
            self._may_compact = False
            return False
        self._may_compact = not self._is_full(self.thread.transcript)
        return True


def _results_entry(results: dict[str, Result]) -> Json:
    blocks = [result_block(call_id, result.content, result.is_error) for call_id, result in results.items()]
    notes = {}
    for call_id, result in results.items():
        facts = {"seen": result.seen, "overflow_path": result.meta.get("overflow_path")}
        if known := {name: fact for name, fact in facts.items() if fact}:
            notes[call_id] = known
    return {"kind": "message", "message": user_message(blocks)} | ({"notes": notes} if notes else {})


def _with_gauge(entry: Json, transcript: Transcript, window: int) -> Json:
    percent = 100 * transcript.tokens // window
    level = next((level for level in GAUGE_LEVELS if transcript.gauge < level <= percent), None)
    if level is None:
        return entry
    line = f"Context: {percent}% used ({round(transcript.tokens / 1000)}k of {round(window / 1000)}k tokens)."
    return entry | {"message": user_message([*entry["message"]["content"], text_block(line)]), "gauge": level}
