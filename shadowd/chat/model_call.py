"""Asking the model for its next message, and repairing the refusals that can be repaired."""

from collections.abc import Awaitable, Callable

from shadowd.chat.context.sanitize import surplus_images
from shadowd.chat.run import AgentRun
from shadowd.jsonbytes import Json
from shadowd.model.client import Listener
from shadowd.model.failures import ModelError
from shadowd.model.reply import Reply


class RetryForwarder(Listener):
    """Tells the host of a call's retries."""

    def __init__(self, thread: AgentRun) -> None:
        super().__init__()
        self._thread = thread

    def on_retry(self, attempt: int, wait_seconds: float, error: ModelError) -> None:
        self._thread.channel.notify(
            "retry",
            step=self._thread.step,
            attempt=attempt,
            wait_ms=round(wait_seconds * 1000),
            status=error.status,
            message=self._thread.model.redactor.text(str(error)),
        )


class StreamForwarder(RetryForwarder):
    """Passes on its events too."""

    def on_event(self, event: Json) -> None:
        if "error" in event or event.get("type") == "error":  # An endpoint may quote the key in its error.
            event = self._thread.model.redactor.json(event)
        self._thread.channel.notify("model.event", step=self._thread.step, event=event)

    async def caught_up(self) -> None:
        await self._thread.channel.host.caught_up()


async def ask(thread: AgentRun, listener: Listener, make_room: Callable[[], Awaitable[bool]]) -> Reply:
    """`make_room` shrinks a context that was refused as too long, and says whether it could."""
    while True:
        if surplus := surplus_images(thread.transcript):
            thread.journal.append(*surplus)
        try:
            reply = await thread.model.client.call(thread.model.body(thread.transcript), listener)
        except ModelError as error:
            if error.stale_thinking and thread.transcript.has_thinking:
                thread.journal.append({"kind": "drop_thinking"})
            elif not (error.overflow and await make_room()):
                raise
        else:
            thread.model.spend(reply.usage)
            return reply
