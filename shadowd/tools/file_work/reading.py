"""A page of a text file, or an image."""

import base64
import mimetypes
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from shadowd.errors import Failure
from shadowd.files.document import Document
from shadowd.files.images import check_image_size, image_type, inspect_image
from shadowd.files.lines import LineIndex
from shadowd.files.reader import no_such_file, open_regular, read_up_to
from shadowd.files.stamp import Stamp
from shadowd.files.text import BINARY_PROBE_BYTES, Encoding, is_binary, split_lines
from shadowd.jsonbytes import Json
from shadowd.store.entries import FileView
from shadowd.tools.file_work.target import MAX_LINE_CHARS, Target, numbered, without_ending
from shadowd.undo.contents import MAX_HASHED_BYTES, version_of

MAX_KEPT_BYTES = 8 << 20  # A larger file is paged from disk, and no copy is kept to compare with later.
MAX_REMEMBERED_INDEXES = 8

_SIGNATURES = {
    b"\x7fELF": "ELF executable",
    b"PK\x03\x04": "zip archive",
    b"\x1f\x8b": "gzip data",
    b"%PDF": "PDF document",
    b"SQLite format 3": "SQLite database",
    b"\0asm": "WebAssembly module",
}
_indexes: dict[Stamp, LineIndex] = {}  # So that a worker scans a large file once for all its pages.

Reading = tuple[str | list[Json], FileView | None]


def read(target: Target, first: int, limit: int) -> Reading:
    try:
        file = open_regular(target.path)
    except (FileNotFoundError, NotADirectoryError):
        raise no_such_file(target.path) from None
    with file:
        data = read_up_to(file, MAX_KEPT_BYTES)
        status = os.fstat(file.fileno())
        head = os.pread(file.fileno(), BINARY_PROBE_BYTES, 0) if data is None else data
        if image_type(head):
            check_image_size(status.st_size)
            return _image(target, head)
        if is_binary(head):
            raise Failure(
                f"{target.name} is a binary file ({_kind(target, head)}, {status.st_size:,} bytes). "
                "Inspect it with a command in Bash."
            )
        if data is None:
            index = _index(file, status)
            lines = map(target.shown, islice(index.lines(file, first), limit))
            return _page(
                target, index.sha256 or str(Stamp.of(status)), lines, first, index.total, index.encoding
            )
    with suppress(OSError):  # On a full disk, reading is worth more than a later diff.
        target.contents.keep(data)
    document = Document(data)
    every_line = split_lines(target.shown(document.text))
    lines_wanted = every_line[first - 1 : first - 1 + limit]
    return _page(target, version_of(data), lines_wanted, first, len(every_line), document.encoding)


def _index(file: BinaryIO, status: os.stat_result) -> LineIndex:
    stamp, hashed = Stamp.of(status), status.st_size <= MAX_HASHED_BYTES
    index = _indexes.pop(stamp, None) or LineIndex.scan(file, status.st_size, hashed=hashed)
    if stamp.settled or not hashed:
        _indexes[stamp] = index
    if len(_indexes) > MAX_REMEMBERED_INDEXES:
        del _indexes[next(iter(_indexes))]
    return index


def _page(
    target: Target, version: str, lines: Iterable[str], first: int, total: int, encoding: Encoding
) -> Reading:
    view = FileView(path=str(target.path), version=version)
    if total == 0:
        return "(The file is empty.)", view | {"whole": True}
    note = f"\n(Not UTF-8: the encoding, {encoding.codec}, was guessed.)" if encoding.guessed else ""
    rows, cut = _rows(target.cap - len(note), lines, first, total)
    if not rows:
        raise Failure(f"offset {first} is past the end: {target.name} has {total} lines. Give a lower one.")
    last = first + len(rows) - 1
    if (
        target.seen
        and target.seen.version == version
        and (step := target.seen.step_showing(first, last)) is not None
    ):
        return f"Unchanged since step {step} (lines {first}–{last} are above).", None
    view |= {"lines": [first, last], "total": total}
    if cut:
        view["cut"] = True
    return "\n".join(rows) + note + _footer(first, last, total), view


def _rows(cap: int, lines: Iterable[str], first: int, total: int) -> tuple[list[str], bool]:
    """As many numbered lines as fit the cap with their footer, and whether one of them was cut."""
    footer_room = len(_footer(total, total, 10 * total))
    rows: list[str] = []
    room, cut = cap - footer_room + 1, False
    for number, line in enumerate(lines, first):
        row = numbered(number, line)
        room -= len(row) + 1
        if room < 0 and not (first == 1 and number == total and room >= -footer_room):
            if rows:
                break
            # Under a small cap even one line may not fit, and paging must still get past it.
            width = cap - footer_room - len(numbered(number, "x", 0))
            return [numbered(number, line, min(width, MAX_LINE_CHARS))], True
        rows.append(row)
        cut = cut or len(without_ending(line)) > MAX_LINE_CHARS
    return rows, cut


def _footer(first: int, last: int, total: int) -> str:
    if last < total:
        return f"\n(Lines {first}–{last} of {total}. Continue with offset {last + 1}.)"
    return f"\n(Lines {first}–{last} of {total}.)" if first > 1 else ""


def _image(target: Target, data: bytes) -> Reading:
    media_type = inspect_image(data).media_type
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    view = FileView(path=str(target.path), version=version_of(data), whole=True)
    return [{"type": "image", "source": source}], view


def _kind(target: Target, head: bytes) -> str:
    if set(head[1:64:2]) == {0} or set(head[0:64:2]) == {0}:
        with suppress(UnicodeError):
            if head[:64].replace(b"\0", b"").decode("ascii").split():
                return "perhaps UTF-16 text without a byte order mark"
    by_content = next((kind for signature, kind in _SIGNATURES.items() if head.startswith(signature)), None)
    return by_content or mimetypes.guess_type(target.path)[0] or "application/octet-stream"
