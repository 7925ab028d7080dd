"""Protocol lines from bytes, however they are split. No I/O."""

from shadowd.errors import Failure
from shadowd.jsonbytes import Json, decode_object

MAX_LINE_BYTES = 64 * 1024 * 1024


class LineParser:
    """Splits a stream of bytes into JSON objects."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._too_long = False

    def feed(self, chunk: bytes) -> list[Json | Failure]:
        """The object, or what is wrong, for each line that this chunk completes. Blank lines give nothing."""
        *ended, rest = chunk.split(b"\n")
        found: list[Json | Failure] = []
        for piece in ended:
            self._keep(piece)
            if self._too_long:
                found.append(Failure(f"The line is over {MAX_LINE_BYTES >> 20} MB.", "bad_request"))
            else:
                try:
                    if (text := self._line.decode("utf-8-sig")) and not text.isspace():
                        found.append(decode_object(text))
                except ValueError as error:
                    found.append(Failure(f"The line is not a UTF-8 JSON object: {error}", "bad_request"))
            self._line, self._too_long = bytearray(), False
        self._keep(rest)
        return found

    def _keep(self, piece: bytes) -> None:
        self._too_long |= len(self._line) + len(piece) > MAX_LINE_BYTES
        if self._too_long:
            self._line.clear()
        else:
            self._line += piece
