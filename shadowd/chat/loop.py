"""The loop: ask the model, run the calls that it asks for, log their results, and ask again.

A turn and a branch both run on it. Each thing is logged before the host hears of it, and a stop only cuts
waits short, so the log is fit to be sent at whatever point the loop ends.
"""

from dataclasses import dataclass, replace
from typing import Literal

from shadowd.chat.calls import Calls
from shadowd.chat.context.window import ContextWindow
from shadowd.chat.inbox import PendingInput
from shadowd.chat.model_call import StreamForwarder, ask
from shadowd.chat.repeats import Repeats
from shadowd.chat.run import AgentRun, Toolbox, now_ms
from shadowd.jsonbytes import Json
from shadowd.model.blocks import with_usable_ids
from shadowd.model.reply import Reply


@dataclass(frozen=True)
class Ending:
    reason: Literal["done", "stopped", "max_steps"]
    reply: Reply | None = None


async def run_loop(thread: AgentRun, toolbox: Toolbox, engine: ContextWindow, max_steps: int) -> Ending:
    repeats = Repeats()
    while thread.step < max_steps:
        await engine.prepare()
        if thread.stop.requested:
            return Ending("stopped")
        thread.step += 1
        thread.channel.notify("step.start", step=thread.step)

        reply = await _next_reply(thread, engine)
        if reply is None:
            return Ending("stopped")
        # A branch starts from the context as the model saw it, without the message that calls for it.
        forks = any(call["name"] == "Branch" for call in reply.calls)
        before = thread.transcript.copy() if forks else None
        await _log_reply(thread, reply)

        results = await Calls(thread, toolbox, before).run(reply)
        results = repeats.shorten(reply.calls, results, thread.transcript)

        goes_on = thread.step < max_steps and not thread.stop.requested
        paused = reply.stop_reason == "pause_turn" and not results
        mail = thread.inbox.peek() if goes_on and not paused else PendingInput()
        if results or mail:
            await engine.close_step(results, mail, goes_on)
        if thread.stop.requested:
            return Ending("stopped")
        if not (results or mail or paused):
            return Ending("done", reply)
    return Ending("max_steps")


async def _next_reply(thread: AgentRun, engine: ContextWindow) -> Reply | None:
    """The model's message. After a stop, the blocks that were complete, or None if it had not begun."""
    relay, reply = StreamForwarder(thread), None
    with thread.stop.interrupts():
        reply = await ask(thread, relay, engine.make_room)
    if reply is None and relay.attempt.started:
        reply = Reply(relay.attempt.finished_blocks())
    return reply and replace(reply, blocks=with_usable_ids(reply.blocks, thread.transcript.call_ids))


async def _log_reply(thread: AgentRun, reply: Reply) -> None:
    message = {"role": "assistant", "content": thread.model.redactor.json(reply.blocks)}
    entries: list[Json] = [{"kind": "message", "message": message}] if reply.blocks else []
    tokens = {"tokens": reply.context_tokens} if reply.context_tokens else {}
    await thread.journal.commit(*entries, {"kind": "model_call", "at": now_ms()} | tokens)
    thread.channel.notify(
        "message.end", step=thread.step, message=message, usage=reply.usage, stop_reason=reply.stop_reason
    )
