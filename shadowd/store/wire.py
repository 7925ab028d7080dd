"""The lines of `wire.jsonl`: entries to bytes and back. No I/O."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shadowd.errors import Failure
from shadowd.jsonbytes import DECODER, Json, encode
from shadowd.store.shapes import check_entry

FORMAT = 1

_decode_at = DECODER.raw_decode
_PUNCTUATION = re.compile(r"[ \t\r\n]*([{,:}])[ \t\r\n]*")


@dataclass(frozen=True, slots=True)
class Line:
    entry: Json
    raw_message: bytes | None  # The exact bytes of the entry's `message`, if it has one.

    @classmethod
    def of(cls, entry: Json) -> "Line":
        """Raises ValueError for what could not be loaded again."""
        check_entry(entry)
        return cls(entry, encode(entry["message"]) if "message" in entry else None)

    def to_bytes(self) -> bytes:
        if self.raw_message is None:
            return encode(self.entry) + b"\n"
        rest = encode({key: value for key, value in self.entry.items() if key not in ("kind", "message")})
        tail = b"}" if rest == b"{}" else b"," + rest[1:]
        return b'{"kind":%b,"message":%b%b\n' % (encode(self.entry["kind"]), self.raw_message, tail)


def read_lines(lines: Iterable[bytes], name: str) -> Iterator[tuple[int, int, Line]]:
    """Each entry with its line's number and end offset. A torn last line is left out."""
    offset, damage = 0, None
    for number, data in enumerate(lines, 1):
        offset += len(data)
        if data.isspace():
            continue
        if damage:
            raise damage
        try:
            line = _parse_line(data)
        except (ValueError, RecursionError) as error:
            damage = damaged(name, number, error)
            continue
        try:
            check_entry(line.entry)
        except (ValueError, RecursionError) as error:  # It is whole, so it was not torn.
            raise damaged(name, number, error) from None
        yield number, offset, line


def damaged(name: str, number: int, error: Exception) -> Failure:
    problem = f"{name} is damaged at line {number} ({type(error).__name__}: {error})"
    return Failure(f"{problem}. The file was left alone: mend that line, or start a new chat.", "io_error")


def _parse_line(data: bytes) -> Line:
    """Reads the object one member at a time, to learn where its `message` begins and ends."""
    text, position = data.decode("utf-8-sig"), 0

    def punctuation(allowed: str) -> str:
        nonlocal position
        found = _PUNCTUATION.match(text, position)
        if not found or found[1] not in allowed:
            raise ValueError(f"expected one of {allowed} at column {position + 1}")
        position = found.end()
        return found[1]

    entry: Json = {}
    raw_message = None
    mark = punctuation("{")
    while mark != "}":
        key, position = _decode_at(text, position)
        punctuation(":")
        start = position
        entry[str(key)], position = _decode_at(text, position)
        if key == "message":
            raw_message = text[start:position].encode()
        mark = punctuation(",}")
    if position < len(text) or not isinstance(entry.get("kind"), str):
        raise ValueError("not an entry with a `kind`")
    return Line(entry, raw_message)
