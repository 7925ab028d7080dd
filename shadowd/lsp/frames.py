"""The Language Server Protocol's framing, without I/O: bytes in, messages out."""

import json
import re

from shadowd.errors import Failure
from shadowd.jsonbytes import Json, encode

MAX_FRAME_BYTES = 16 * 1024 * 1024
MAX_JUNK_BYTES = 64 * 1024  # Between two good messages.
_HEADER = re.compile(rb"content-length: {0,8}(\d{1,12}) {0,8}\r\n(?:[!-~][ -~]{0,127}\r\n){0,4}\r\n", re.I)


def frame(message: Json) -> bytes:
    body = encode({"jsonrpc": "2.0", **message})
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class FrameParser:
    """Skips what is not a message, such as a wrapper script's banner, until there is too much of it."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._body_bytes: int | None = None
        self._junk_bytes = 0

    def feed(self, data: bytes) -> list[Json]:
        """The messages that `data` completes. After a `Failure` the stream cannot be read further."""
        self._buffer += data
        messages = []
        while (body := self._next_body()) is not None:
            try:
                message = json.loads(body.decode("utf-8", "replace"))
            except (ValueError, RecursionError):
                message = None
            if isinstance(message, dict):
                messages.append(message)
                self._junk_bytes = 0
            else:
                self._junk_bytes += len(body) + 1
        if self._junk_bytes + (len(self._buffer) if self._body_bytes is None else 0) > MAX_JUNK_BYTES:
            raise Failure("sent output that is not the Language Server Protocol")
        return messages

    def _next_body(self) -> bytearray | None:
        if self._body_bytes is None:
            header = _HEADER.search(self._buffer)
            if header is None:
                return None
            self._body_bytes = int(header[1])
            self._junk_bytes += header.start()
            del self._buffer[: header.end()]
        if self._body_bytes > MAX_FRAME_BYTES:
            raise Failure(f"sent a message of more than {MAX_FRAME_BYTES >> 20} MB")
        if len(self._buffer) < self._body_bytes:
            return None
        body = self._buffer[: self._body_bytes]
        del self._buffer[: self._body_bytes]
        self._body_bytes = None
        return body
