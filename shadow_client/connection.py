"""The blocking driver: moves a `Conversation`'s bytes, for any number of threads."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from shadow_client.errors import ShadowError
from shadow_client.protocol import SHUTDOWN, Conversation, Event, Json, result_of
from shadow_client.transport import Transport, seconds_until

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")

CLOSE_SECONDS = 10


class Connection:
    """A conversation with a daemon, made by `connect`. Any number of threads may use it at once.

    It has no thread of its own. Whichever thread is waiting reads for all, so a host that stops
    asking for events slows its own turns and holds no growing backlog.
    """

    def __init__(self, transport: Transport) -> None:
        self.info: Json = {}
        """The result of `initialize`: `version`, `pid`, `methods`, `data_dir`, `warnings` and more."""
        self._transport = transport
        self._conversation = Conversation()
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self._reading = False

    def call(
        self,
        method: str,
        params: Json | None = None,
        *,
        on_progress: Callable[[Json], object] | None = None,
        timeout: float | None = None,
    ) -> Json:
        """Sends a request and returns its result, or raises `ShadowError`.

        `on_progress` gets the request's `progress` notifications, on the calling thread.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        request = self._conversation.open_call()
        try:
            self._send({"id": request, "method": method, "params": params or {}}, deadline)
            while message := self._take(self._conversation.calls[request], deadline):
                if (result := result_of(message)) is not None:
                    return result
                if on_progress:
                    on_progress(message["params"])
            raise self._conversation.disconnected()
        finally:
            del self._conversation.calls[request]

    def events(self) -> Iterator[Event]:
        """Notifications and requests, in order, each given out once.

        Ends after `close`, and raises `ShadowError` if the daemon goes away first.
        """
        while event := self._take(self._conversation.events, None):
            yield event
        if not self._conversation.closing:
            raise self._conversation.disconnected()

    def next_event(self, timeout: float) -> Event | None:
        """The next of `events`, or None if none comes in time."""
        try:
            if event := self._take(self._conversation.events, time.monotonic() + timeout):
                return event
        except ShadowError as error:
            if error.code != "timeout":
                raise
            return None
        raise self._conversation.disconnected()

    def fileno(self) -> int:
        """For `select`. Events may be waiting without it being readable, so take those first."""
        return self._transport.incoming

    def reply(self, request: Event, result: Json | None = None) -> None:
        """Answers `tool.check`, `tool.call` or `tool.end`."""
        self._send({"id": request.id, "result": result or {}}, None)

    def close(self) -> None:
        """Stops what this connection started and did not detach, and waits until its processes are gone."""
        with self._changed:
            if self._conversation.closing:
                return
            self._conversation.closing = True
        deadline = time.monotonic() + CLOSE_SECONDS
        try:
            self._write(SHUTDOWN, deadline)
            try:
                self._take(deque(), deadline)
            except KeyboardInterrupt:
                self._take(deque(), deadline)
                raise
        except ShadowError:
            pass  # Hanging up stops the same things, without the wait.
        finally:
            with self._changed:
                self._conversation.end("the connection is closed")
                self._changed.notify_all()
            self._transport.close()

    def hand_over(self) -> tuple[Transport, Conversation]:
        """For another driver, which goes on from here."""
        return self._transport, self._conversation

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: Json, deadline: float | None) -> None:
        self._write(self._conversation.encode(message), deadline)

    def _write(self, line: bytes, deadline: float | None) -> None:
        if not self._writing.acquire(timeout=seconds_until(deadline) or -1):
            raise ShadowError("the daemon is not reading", "timeout")
        try:
            self._transport.write(line, deadline)
        except OSError:
            pass  # The daemon is gone. Reading finds that out, after all that it still said.
        finally:
            self._writing.release()

    def _take(self, inbox: deque[T], deadline: float | None) -> T | None:
        """The inbox's next message, or None if there will be no more."""
        while True:
            with self._changed:
                while self._reading and not inbox and not self._conversation.ended:
                    self._changed.wait(seconds_until(deadline))
                if inbox:
                    return inbox.popleft()
                if self._conversation.ended:
                    return None
                self._reading = True
            try:
                self._read(deadline)
            finally:
                with self._changed:
                    self._reading = False
                    self._changed.notify_all()

    def _read(self, deadline: float | None) -> None:
        if data := self._transport.read(deadline):
            self._conversation.receive(data)
        else:
            self._conversation.end(self._transport.why_ended())
