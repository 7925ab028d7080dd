"""One conversation with the daemon: calls and their answers, and the events in between."""

from __future__ import annotations

import itertools
import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from shadow_client.errors import ShadowError
from shadow_client.link import Link, seconds_until

TYPE_CHECKING = False  # Importing `typing` would add a tenth to every command's start.
if TYPE_CHECKING:
    from typing import Any

Json = dict[str, "Any"]

MAX_UNREAD_MESSAGES = 1_000_000
CLOSE_SECONDS = 10


class Event:
    """A notification or, if `id` is not None, a request that awaits `Connection.reply`."""

    __slots__ = ("id", "method", "params")

    def __init__(self, method: str, params: Json, id: int | None = None) -> None:
        self.method, self.params, self.id = method, params, id

    def __repr__(self) -> str:
        return f"Event({self.method!r}, {self.params!r}, {self.id!r})"


class Connection:
    """Made by `connect`. Any number of threads may use it at once.

    It has no thread of its own. Whichever thread is waiting reads for all, so a host that stops
    asking for events slows its own turns and holds no growing backlog.
    """

    def __init__(self, link: Link) -> None:
        self.info: Json = {}
        """The result of `initialize`: `version`, `pid`, `methods`, `data_dir`, `warnings` and more."""
        self._link = link
        self._ids = itertools.count(1)
        self._events: deque[Json] = deque()
        self._calls: dict[int, deque[Json]] = {}  # By request: its progress, then its answer.
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self._reading = False
        self._closing = False
        self._ended: str | None = None  # Why nothing more will arrive.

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
        request = next(self._ids)
        inbox = self._calls[request] = deque()
        try:
            self._send({"id": request, "method": method, "params": params or {}}, deadline)
            while message := self._take(inbox, deadline):
                if "error" in message:
                    raise ShadowError(message["error"]["message"], message["error"]["code"])
                if "result" in message:
                    return dict(message["result"])
                if on_progress:
                    on_progress(message["params"])
            raise self._disconnected()
        finally:
            del self._calls[request]

    def events(self) -> Iterator[Event]:
        """Notifications and requests, in order, each given out once.

        Ends after `close`, and raises `ShadowError` if the daemon goes away first.
        """
        while message := self._take(self._events, None):
            yield Event(message["method"], message.get("params", {}), message.get("id"))
        if not self._closing:
            raise self._disconnected()

    def reply(self, request: Event, result: Json | None = None) -> None:
        """Answers `tool.check`, `tool.call` or `tool.end`."""
        self._send({"id": request.id, "result": result or {}}, None)

    def close(self) -> None:
        """Stops what this connection started, and waits until its processes are gone."""
        with self._changed:
            if self._closing:
                return
            self._closing = True
        deadline = time.monotonic() + CLOSE_SECONDS
        try:
            # The newline ends a line that a signal may have cut short.
            self._write(b'\n{"id":0,"method":"shutdown","params":{}}\n', deadline)
            try:
                self._take(deque(), deadline)
            except KeyboardInterrupt:
                self._take(deque(), deadline)
                raise
        except ShadowError:
            pass  # Hanging up stops the same things, without the wait.
        finally:
            self._end("the connection is closed")
            self._link.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: Json, deadline: float | None) -> None:
        if self._closing or self._ended:
            raise self._disconnected()
        self._write(json.dumps(message, separators=(",", ":")).encode() + b"\n", deadline)

    def _write(self, line: bytes, deadline: float | None) -> None:
        if not self._writing.acquire(timeout=seconds_until(deadline) or -1):
            raise ShadowError("the daemon is not reading", "timeout")
        try:
            self._link.write(line, deadline)
        except OSError:
            pass  # The daemon is gone. Reading finds that out, after all that it still said.
        finally:
            self._writing.release()

    def _take(self, inbox: deque[Json], deadline: float | None) -> Json | None:
        """The inbox's next message, or None if there will be no more."""
        while True:
            with self._changed:
                while self._reading and not inbox and not self._ended:
                    self._changed.wait(seconds_until(deadline))
                if inbox:
                    return inbox.popleft()
                if self._ended:
                    return None
                self._reading = True
            try:
                self._read(deadline)
            finally:
                with self._changed:
                    self._reading = False
                    self._changed.notify_all()

    def _read(self, deadline: float | None) -> None:
        try:
            for line in self._link.read(deadline):
                self._deliver(json.loads(line))
        except EOFError:
            self._end(f"the daemon ended unexpectedly ({self._link.stderr_tail()})")
        except ValueError:
            if not self._closing:  # Else a signal may have cost us part of a line.
                self._end("the daemon sent a line that is not JSON")

    def _deliver(self, message: Json) -> None:
        if "method" not in message:
            # An answer without an id is to a line too big to read, which is most likely the latest.
            request = max(self._calls.copy(), default=0) if message["id"] is None else message["id"]
            inbox = self._calls.get(request)
        elif message["method"] == "progress":
            inbox = self._calls.get(message["params"]["request"])
        else:
            inbox = self._events
        if inbox is not None:
            inbox.append(message)
            if len(inbox) > MAX_UNREAD_MESSAGES:
                self._end("too many events were left unread; iterate over `events()`")

    def _end(self, reason: str) -> None:
        with self._changed:
            self._ended = self._ended or reason
            self._changed.notify_all()

    def _disconnected(self) -> ShadowError:
        reason = "the connection is closed" if self._closing else self._ended
        return ShadowError(str(reason), "disconnected")
