"""Has the model summarise a context, even one that is too long to be sent as it is."""

from collections.abc import Iterator
from dataclasses import replace

from shadowd.chat.context import fading
from shadowd.chat.model_call import RetryForwarder, ask
from shadowd.chat.run import AgentRun, Draft
from shadowd.errors import Failure
from shadowd.jsonbytes import Json, encode
from shadowd.model.blocks import THINKING, Content, as_blocks, text_block, text_of, user_message
from shadowd.model.reply import Reply
from shadowd.store.transcript import CHARS_PER_TOKEN, Transcript

MAX_HALVINGS = 6
PROMPT = """\
This chat is about to be compacted: all above will be replaced by a summary that you write now, and you \
will carry on from that summary alone. Call no tools. Cover:
- what the user wants, with every constraint and preference that they gave;
- what has been done and found out, with exact paths, names, commands and errors;
- what was tried and failed, and why;
- what remains, and the very next step."""


async def summarise(
    thread: AgentRun, prompt: str | None, system: list[Json] | None, window: int | None
) -> str:
    """Logs nothing. Raises Failure unless the model gave a whole summary."""
    question = {"kind": "message", "message": user_message([text_block((prompt or "").strip() or PROMPT)])}
    transcript = thread.transcript
    if system is not None:
        transcript = transcript.after(replace(transcript.settings, system=system).to_entry())
    drafts = (draft.after(question) for draft in _ever_smaller(transcript, window))
    side = replace(thread, journal=Draft(next(drafts)))

    async def make_room() -> bool:
        smaller = next(drafts, None)
        side.journal = Draft(smaller) if smaller else side.journal
        return smaller is not None

    return _whole_summary(await ask(side, RetryForwarder(thread), make_room))


def _whole_summary(reply: Reply) -> str:
    if reply.calls:
        raise Failure("the model called a tool instead of writing a summary")
    if reply.stop_reason not in ("end_turn", "stop_sequence", None):
        raise Failure(f"the summary was cut off ({reply.stop_reason})")
    if not (summary := text_of(reply.blocks).strip()):
        raise Failure("the summary was empty")
    return summary


def _ever_smaller(transcript: Transcript, window: int | None) -> Iterator[Transcript]:
    """The context as it is, which hits the cache; then with results faded; then as ever less plain text."""
    yield transcript
    if fade := fading.everything_bulky(transcript):
        transcript = transcript.after(*fade, {"kind": "drop_thinking"})
        if transcript.tokens < (window or float("inf")):
            yield transcript
    text = "\n\n".join(f"{message.role}: {_as_text(message.content)}" for message in transcript.messages)
    budget = min(len(text), window * CHARS_PER_TOKEN if window else len(text))
    for _ in range(MAX_HALVINGS):
        budget //= 2
        excerpt = f"{text[: budget // 3]}\n[… left out, to fit …]\n{text[len(text) - budget * 2 // 3 :]}"
        message = user_message([text_block(f"A record of this chat so far:\n\n{excerpt}")])
        yield transcript.after({"kind": "compaction", "message": message})


def _as_text(content: Content) -> str:
    def render(block: Json) -> str:
        match block["type"]:
            case "text":
                return str(block["text"])
            case "tool_use":
                return f"[call {block['name']} {encode(block['input']).decode()}]"
            case "tool_result":
                return f"[result] {_as_text(block.get('content', ''))}"
        return f"[{block['type']}]"

    return "\n".join(render(block) for block in as_blocks(content) if block["type"] not in THINKING)
