"""Restarts a chat's context from a summary, a ledger and the user's latest request."""

from pathlib import Path

from shadowd.chat.ledger import next_ledger, render_ledger
from shadowd.chat.run import AgentRun
from shadowd.chat.summary import summarise
from shadowd.errors import Failure, explain
from shadowd.jsonbytes import Json, well_formed
from shadowd.model.blocks import count_chars, text_block, text_of, user_message
from shadowd.protocol.methods import Compacted
from shadowd.shell.excerpt import Excerpt
from shadowd.shell.spool import Spool
from shadowd.shell.tasks import Tasks
from shadowd.store.log import ChatLog
from shadowd.store.transcript import CHARS_PER_TOKEN

MAX_REQUEST_SHARE = 0.5  # Of the window. A larger request, kept whole, would leave no room to work on it.


async def compact(
    thread: AgentRun,
    log: ChatLog,
    tasks: Tasks,
    window: int | None,
    prompt: str | None = None,
    system: list[Json] | None = None,
) -> Compacted:
    """Raises `compaction_failed`, and then the log is as it was. The mail of that moment goes in last."""
    before, state = len(log.transcript.messages), "failed"
    thread.channel.notify("compaction", state="start")
    try:
        with thread.stop.interrupts() as wait:
            summary = thread.model.redactor.text(await summarise(thread, prompt, system, window))
        if wait.cancelled_caught:
            raise Failure("it was stopped")
        ledger, cap = next_ledger(log.transcript, log.state.edits.files), log.transcript.settings.cap
        kept = well_formed(thread.model.redactor.text(render_ledger(ledger, tasks.running())))
        blocks = [
            text_block(f"This chat was compacted. Your summary of it so far:\n\n{summary}"),
            text_block(_within(cap, kept, log.folder, "ledger")),
            *_latest_request(log, window),
        ]
        entry = {"kind": "compaction", "message": user_message(blocks), "ledger": ledger}
        await thread.deliver(thread.inbox.peek(), entry)
        state = "done"
    except (Failure, OSError) as error:
        message = thread.model.redactor.text(f"The chat was not compacted: {explain(error)}")
        raise Failure(message, "compaction_failed") from None
    finally:
        thread.channel.notify("compaction", state=state)
    return Compacted(summary=summary, messages_before=before, messages_after=len(log.transcript.messages))


def _latest_request(log: ChatLog, window: int | None) -> list[Json]:
    request = log.transcript.request
    room = int(window * MAX_REQUEST_SHARE * CHARS_PER_TOKEN) if window else None
    if room and count_chars(request) > room:
        request = [text_block(_within(room, text_of(request) or "(images)", log.folder, "request"))]
    return [text_block("The user's latest request, word for word:"), *request] if request else []


def _within(cap: int, text: str, folder: Path, name: str) -> str:
    """Both ends of a text that is too long, around the path of a file with all of it."""
    spool, excerpt = Spool(folder, name, cap), Excerpt(cap)
    spool.write(text)
    excerpt.add(text)
    shown, meta = spool.result(excerpt)
    spool.close(keep="overflow_path" in meta)
    if spool.problem:
        raise Failure(f"its {name} could not be written: {spool.problem}")
    return shown
