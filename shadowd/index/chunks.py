"""Chunks: the pieces of a file that are searched and embedded."""

import re
import sqlite3
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

from shadowd.index.database import CHUNKS_PER_FILE, as_path, below

CHUNK_BYTES = 1500
DIGEST_BYTES = 16

_PREAMBLE = re.compile(rb"(?!#define)\s*(?:#(?!include)|//|/\*|\*|@|template\b)")
_PARAGRAPH_END = re.compile(rb"\n[^\S\n]*\n(?=[^\S\n]*\S)")


class Span(NamedTuple):
    """Where a chunk lies in its file, in lines and in bytes."""

    start_line: int
    end_line: int
    start: int
    end: int


class Chunk(NamedTuple):
    """A stored chunk, with its text."""

    id: int
    path: str
    start_line: int
    end_line: int
    text: str
    digest: bytes  # Of the text alone, so a rename keeps it.


class ChunkList(NamedTuple):
    """Chunks without their text, packed to pass cheaply between processes."""

    ids: "array[int]"
    digests: bytes  # One after another, in the order of `ids`.
    total: int


def cut(source: bytes, definition_offsets: Sequence[int]) -> Iterator[Span]:
    """Cuts before definitions, else between paragraphs, and within either only if it is too long."""
    if definition_offsets:
        boundaries = sorted(with_preamble(source, offset) for offset in definition_offsets)
    else:
        boundaries = [blank.end() for blank in _PARAGRAPH_END.finditer(source)]
    line = 1
    for start, end in pairwise(_cuts(source, [*boundaries, len(source)])):
        last_line = line + source.count(b"\n", start, end - 1)
        if not source[start:end].isspace():
            yield Span(line, last_line, start, end)
        line = last_line + 1


def digest(text: bytes) -> bytes:
    """Users' stored vectors are found by this, so it cannot change."""
    return blake2b(text.rstrip(), digest_size=DIGEST_BYTES).digest()


def _cuts(source: bytes, boundaries: list[int]) -> Iterator[int]:
    yield (at := 0)
    while at < len(source):
        nearest, beyond = bisect_right(boundaries, at), bisect_right(boundaries, at + CHUNK_BYTES)
        if beyond > nearest:
            yield (at := boundaries[beyond - 1])
            continue
        # Too long, so it is cut into equal shares. What follows may join the last of them.
        end = boundaries[nearest]
        share = (end - at - 1) // ((end - at) // CHUNK_BYTES + 1)
        first = at
        while 0 < (row := source.find(b"\n", at + share, end) + 1) < end:
            yield (at := row)
        if at == first or end - at > CHUNK_BYTES:
            yield (at := end)


def with_preamble(source: bytes, offset: int) -> int:
    """The start of a definition's line, or of the comments and attributes above it."""
    start = source.rfind(b"\n", 0, offset) + 1
    while start and _PREAMBLE.match(source, above := source.rfind(b"\n", 0, start - 1) + 1, start):
        start = above
    return start


def listing(db: sqlite3.Connection, limit: int, within: str = "") -> ChunkList:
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
    return ChunkList(ids, bytes(digests), total)


def digest_of(db: sqlite3.Connection, chunk: int) -> bytes:
    return bytes(db.execute("SELECT digest FROM chunks WHERE id = ?", (chunk,)).fetchone()[0])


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
