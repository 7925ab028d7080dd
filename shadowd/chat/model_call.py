"""Asks the model for its next message, and repairs the context if the endpoint rejects it."""

from collections.abc import Awaitable, Callable

from shadowd.chat.context.sanitize import surplus_images
from shadowd.chat.run import AgentRun
from shadowd.jsonbytes import Json
from shadowd.model.failures import ModelError
from shadowd.model.model import Listener
from shadowd.model.reply import Reply
from shadowd.protocol.events import ModelEvent, Retry
from shadowd.store.entries import DropThinkingEntry


class RetryForwarder(Listener):
    """Tells the chat's audience of a call's retries."""

    def __init__(self, run: AgentRun) -> None:
        super().__init__()
        self._run = run

    def on_retry(self, attempt: int, wait_seconds: float, error: ModelError) -> None:
        wait_ms = round(wait_seconds * 1000)
        retry = Retry(
            step=self._run.step, attempt=attempt, wait_ms=wait_ms, status=error.status, message=str(error)
        )
        self._run.events.notify("retry", retry)


class StreamForwarder(RetryForwarder):
    """Passes on the stream's events too."""

    def on_event(self, event: Json) -> None:
        self._run.events.notify("model.event", ModelEvent(step=self._run.step, event=event))

    async def caught_up(self) -> None:
        await self._run.events.audience.caught_up()


async def query(run: AgentRun, listener: Listener, make_room: Callable[[], Awaitable[bool]]) -> Reply:
    """`make_room` shrinks a context that was rejected as too long, and says whether it could."""
    while True:
        if surplus := surplus_images(run.transcript, run.model.format.images):
            run.log.append(*surplus)
        try:
            return await run.model.query(run.transcript.prompt, listener)
        except ModelError as error:
            if error.stale_thinking and run.transcript.has_thinking:
                run.log.append(DropThinkingEntry())
            elif not (error.overflow and await make_room()):
                raise
