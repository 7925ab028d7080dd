"""Chunks: the pieces of a file that are searched and embedded."""

import re
import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from shadowd.index.database import CHUNKS_PER_FILE, as_path, below

CHUNK_BYTES = 1500
DIGEST_BYTES = 16

_PREAMBLE = re.compile(rb"\s*(?:#(?!include)|//|/\*|\*|@|template\b)")


class Span(NamedTuple):
    start_line: int
    end_line: int
    start: int
    end: int


class Chunk(NamedTuple):
    id: int
    path: str
    start_line: int
    end_line: int
    text: str
    digest: bytes  # Of the text alone, so a rename keeps it.


class Listing(NamedTuple):
    ids: "array[int]"
    digests: bytes  # One after another, in the order of `ids`.
    total: int


def cut(source: bytes, definition_lines: Sequence[int]) -> Iterator[Span]:
    """Cuts before definitions, else between paragraphs, and within either only if it is too long."""
    lines = source.removesuffix(b"\n").split(b"\n")
    offsets = [0, *accumulate([len(line) + 1 for line in lines])]
    if definition_lines:
        seams = {_with_preamble(lines, line - 1) for line in definition_lines}
    else:
        seams = {
            row
            for row, (above, line) in enumerate(pairwise(map(bytes.strip, lines)), 1)
            if line and not above
        }
    cuts = [0]
    for start, end in pairwise(sorted({0, *seams, len(lines)})):
        if start > cuts[-1] and offsets[end] - offsets[cuts[-1]] > CHUNK_BYTES:
            cuts.append(start)
        size = offsets[end] - offsets[start]
        if size > CHUNK_BYTES:
            share = size / (size // CHUNK_BYTES + 1)
            for row in range(start + 1, end):
                if offsets[row] - offsets[cuts[-1]] >= share:
                    cuts.append(row)
    for start, end in pairwise([*cuts, len(lines)]):
        if source[offsets[start] : offsets[end]].strip():
            yield Span(start + 1, end, offsets[start], offsets[end])


def _with_preamble(lines: list[bytes], row: int) -> int:
    """Comments and attributes belong to the definition below them."""
    while row and _PREAMBLE.match(lines[row - 1]) and not lines[row - 1].startswith(b"#define"):
        row -= 1
    return row


def listing(db: sqlite3.Connection, limit: int, within: str = "") -> Listing:
    """The first `limit` chunks, with those of the most important files first."""
    condition, bounds = below(within)
    files = db.execute(
        f"SELECT id, chunks FROM files WHERE {condition} ORDER BY importance DESC, path", bounds
    )
    ids, digests, total = array("q"), bytearray(), 0
    for file, count in files:
        total += count
        if len(ids) < limit:
            first = file * CHUNKS_PER_FILE
            wanted = range(first, first + min(count, limit - len(ids)))
            ids.extend(wanted)
            rows = db.execute("SELECT digest FROM chunks WHERE id >= ? AND id < ?", (first, wanted.stop))
            digests += b"".join(digest for (digest,) in rows)
    return Listing(ids, bytes(digests), total)


def load(db: sqlite3.Connection, ids: Iterable[int]) -> list[Chunk]:
    """In the order given, without those that are gone."""
    query = """
        SELECT path, start_line, end_line, substr(text, start + 1, end - start), digest
        FROM chunks, files, sources WHERE chunks.id = ?1 AND files.id = ?2 AND sources.file = ?2
    """
    return [
        Chunk(chunk, as_path(path), start_line, end_line, text.decode().rstrip(), digest)
        for chunk in ids
        for path, start_line, end_line, text, digest in db.execute(query, (chunk, chunk // CHUNKS_PER_FILE))
    ]
