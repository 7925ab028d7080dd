"""A page of a text file, or an image."""

import base64
import mimetypes
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from shadowd.errors import Failure
from shadowd.files.images import check_image_size, image_type, inspect_image
from shadowd.files.lines import LineIndex
from shadowd.files.regular import no_such_file, open_regular, read_up_to
from shadowd.files.text import BINARY_PROBE_BYTES, decode, is_binary, with_newlines
from shadowd.jsonbytes import Json
from shadowd.store.entries import FileView
from shadowd.tools.file_work.job import MAX_LINE_CHARS, Job, numbered
from shadowd.undo.contents import MAX_HASHED_BYTES, stamp_of, version_of
from shadowd.undo.current import is_settled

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
_indexes: dict[str, LineIndex] = {}  # By stamp, so that a worker scans a large file once for all its pages.

Reading = tuple[str | list[Json], FileView | None]


def read(job: Job, first: int, limit: int) -> Reading:
    try:
        file = open_regular(job.path)
    except (FileNotFoundError, NotADirectoryError):
        job.require_worker()
        raise no_such_file(job.path) from None
    with file:
        data = read_up_to(file, job.size_limit(MAX_KEPT_BYTES))
        job.require_worker_unless_plain(data)
        status = os.fstat(file.fileno())
        head = os.pread(file.fileno(), BINARY_PROBE_BYTES, 0) if data is None else data
        if image_type(head):
            check_image_size(status.st_size)
            return _image(job, head)
        if is_binary(head):
            job.require_worker()
            raise Failure(
                f"{job.name} is a binary file ({_kind(job, head)}, {status.st_size:,} bytes). "
                "Inspect it with a command in Bash."
            )
        if data is None:
            index = _index(file, status)
            lines = map(job.cleaned, islice(index.lines(file, first), limit))
            return _page(job, index.sha256 or stamp_of(status), lines, first, index.total)
    with suppress(OSError):  # On a full disk, reading is worth more than a later diff.
        job.contents.keep(data)
    text = job.redactor.text(with_newlines(decode(data)))
    every_line = text.removesuffix("\n").split("\n") if text else []
    return _page(job, version_of(data), every_line[first - 1 : first - 1 + limit], first, len(every_line))


def _index(file: BinaryIO, status: os.stat_result) -> LineIndex:
    stamp, hashed = stamp_of(status), status.st_size <= MAX_HASHED_BYTES
    index = _indexes.pop(stamp, None) or LineIndex.scan(file, status.st_size, hashed=hashed)
    if is_settled(status) or not hashed:
        _indexes[stamp] = index
    if len(_indexes) > MAX_REMEMBERED_INDEXES:
        del _indexes[next(iter(_indexes))]
    return index


def _page(job: Job, version: str, lines: Iterable[str], first: int, total: int) -> Reading:
    view = FileView(path=str(job.path), version=version)
    if total == 0:
        return "(The file is empty.)", view | {"whole": True}
    rows, cut = _rows(job, lines, first, total)
    if not rows:
        raise Failure(f"offset {first} is past the end: {job.name} has {total} lines. Give a lower one.")
    last = first + len(rows) - 1
    if job.seen and job.seen.version == version and (step := job.seen.step_showing(first, last)) is not None:
        return f"Unchanged since step {step} (lines {first}–{last} are above).", None
    view |= {"lines": [first, last], "total": total}
    if cut:
        view["cut"] = True
    return "\n".join(rows) + _footer(first, last, total), view


def _rows(job: Job, lines: Iterable[str], first: int, total: int) -> tuple[list[str], bool]:
    """As many numbered lines as fit the cap with their footer, and whether one of them was cut."""
    footer_room = len(_footer(total, total, 10 * total))
    rows: list[str] = []
    room, cut = job.cap - footer_room + 1, False
    for number, line in enumerate(lines, first):
        row = numbered(number, line)
        room -= len(row) + 1
        if room < 0 and not (first == 1 and number == total and room >= -footer_room):
            if rows:
                break
            # Under a small cap even one line may not fit, and paging must still get past it.
            width = job.cap - footer_room - len(numbered(number, "x", 0))
            return [numbered(number, line, min(width, MAX_LINE_CHARS))], True
        rows.append(row)
        cut = cut or len(line) > MAX_LINE_CHARS
    return rows, cut


def _footer(first: int, last: int, total: int) -> str:
    if last < total:
        return f"\n(Lines {first}–{last} of {total}. Continue with offset {last + 1}.)"
    return f"\n(Lines {first}–{last} of {total}.)" if first > 1 else ""


def _image(job: Job, data: bytes) -> Reading:
    media_type = inspect_image(data).media_type
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    view = FileView(path=str(job.path), version=version_of(data), whole=True)
    return [{"type": "image", "source": source}], view


def _kind(job: Job, head: bytes) -> str:
    if set(head[1:64:2]) == {0} or set(head[0:64:2]) == {0}:
        with suppress(UnicodeError):
            if head[:64].replace(b"\0", b"").decode("ascii").split():
                return "perhaps UTF-16 text without a byte order mark"
    by_content = next((kind for signature, kind in _SIGNATURES.items() if head.startswith(signature)), None)
    return by_content or mimetypes.guess_type(job.path)[0] or "application/octet-stream"
