"""Server-sent events from bytes, however they are split. No I/O."""

import re

MAX_EVENT_BYTES = 32 * 1024 * 1024
_LINE_END = re.compile(rb"\r\n|\r|\n")  # Not U+2028 and its kin, which JSON may hold.
_BOM = b"\xef\xbb\xbf"


class SseParser:
    """Splits a response's bytes into events."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data = bytearray()

    def feed(self, chunk: bytes) -> list[tuple[str, str]]:
        """The name and data of each event that this chunk completes."""
        if not chunk:
            return []
        *ended, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_cr else chunk)
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in ended:
            line, self._line = (self._line + piece).removeprefix(_BOM), bytearray()
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif field == b"event":
                self._name = bytes(value.strip())
            elif not line:
                if self._data:
                    events.append(
                        (self._name.decode(errors="replace"), self._data[:-1].decode(errors="replace"))
                    )
                self._name, self._data = b"", bytearray()
        self._line += rest
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise ValueError(f"an event is over {MAX_EVENT_BYTES >> 20} MB")
        return events
