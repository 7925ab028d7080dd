"""The sending side of a connection: numbered lines, written by one task, and requests that await replies."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import anyio
from anyio.abc import ByteSendStream

from shadowd.jsonbytes import Json, encode

TURN_BACKLOG_BYTES = 256 * 1024  # Past this, a connection's own turns wait for it to read.
MAX_BACKLOG_BYTES = 16 * 1024 * 1024  # Past this, its requests wait too, and a watcher is disconnected.
WRITE_BYTES = 64 * 1024
FLUSH_SECONDS = 2.0  # How long a peer that is leaving may go without reading.

# JSON may hold these, but line readers such as Node's split at them.
_LINE_SEPARATORS = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}


class Link:
    """A connection's queue of outgoing lines, and the requests of ours that it has not answered."""

    def __init__(self, stream: ByteSendStream, hang_up: Callable[[], None]) -> None:
        self._stream, self._hang_up = stream, hang_up
        self._seq = self._request_id = self._backlog = 0
        self._queue: list[bytes] = []
        self._queued, self._written = anyio.Event(), anyio.Event()
        self._broken = False
        self._awaited: dict[int, Callable[[Json], None]] = {}

    def send(self, message: Json) -> None:
        self.send_encoded(encode(message), may_lag=True)

    def send_encoded(self, message: bytes, may_lag: bool) -> None:
        """Nobody waits for a peer that only follows a chat, so one that falls too far behind is let go."""
        if self._backlog > MAX_BACKLOG_BYTES and not may_lag:
            self._break()
        if not self._broken:
            self._seq += 1
            line = b'%b,"seq":%d}\n' % (message[:-1], self._seq)
            if not line.isascii():
                for separator, escape in _LINE_SEPARATORS.items():
                    line = line.replace(separator, escape)
            self._queue.append(line)
            self._backlog += len(line)
            self._queued.set()

    def request(self, method: str, params: Mapping[str, object], on_reply: Callable[[Json], None]) -> int:
        self._request_id += 1
        self._awaited[self._request_id] = on_reply
        self.send({"id": self._request_id, "method": method, "params": params})
        return self._request_id

    def withdraw(self, request_id: int) -> None:
        self._awaited.pop(request_id, None)

    def take_reply(self, reply: Json) -> bool:
        """Says whether this line is a reply. One that nobody waits for, as after a stop, is dropped."""
        if type(reply["id"]) not in (int, float) or reply["id"] not in self._awaited:
            return "result" in reply or "error" in reply
        self._awaited.pop(reply["id"])(reply)
        return True

    async def caught_up(self, backlog: int = TURN_BACKLOG_BYTES) -> None:
        while self._backlog > backlog and not self._broken:
            await self._written.wait()

    async def flush(self) -> None:
        """Waits until all is written, for as long as the peer keeps reading."""
        with suppress(TimeoutError):
            while self._backlog and not self._broken:
                with anyio.fail_after(FLUSH_SECONDS):
                    await self._written.wait()

    async def write_forever(self) -> None:
        try:
            while True:
                await self._queued.wait()
                data, self._queue, self._queued = b"".join(self._queue), [], anyio.Event()
                for start in range(0, len(data), WRITE_BYTES):
                    await self._stream.send(piece := data[start : start + WRITE_BYTES])
                    self._backlog -= len(piece)
                    self._written.set()
                    self._written = anyio.Event()
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._break()

    def _break(self) -> None:
        self._broken = True
        self._queue.clear()
        self._written.set()
        self._hang_up()
