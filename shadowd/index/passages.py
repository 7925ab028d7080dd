"""Passages: what a search answers with. Runs in workers.

A chunk is sized for FTS5 and for embedding, so it may hold ten small functions, or a third of a long one.
A passage is one definition with the comment above it, or the text between two. A type's passage ends where
its first method begins. Passages are cut only from the chunks that a query has found, so none is stored.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from shadowd.index.chunks import CHUNK_BYTES, with_preamble
from shadowd.index.database import CHUNKS_PER_FILE, as_path
from shadowd.index.outline import CALLABLE_KINDS

MAX_WHOLE_BYTES = 4 * CHUNK_BYTES  # A longer definition gives a passage for each of its chunks.

_DEFINITIONS = f"""
    SELECT start, end, line, name, kind, parent, public FROM definitions WHERE file = ?
    AND (kind IN {CALLABLE_KINDS} OR NOT local)
    AND (parent = '' OR kind NOT IN ('field', 'variable', 'constant'))
    ORDER BY start, end DESC, line, column
"""


class Subject(NamedTuple):
    """The definition that a passage is of, or lies in."""

    start: int
    end: int
    line: int
    name: str
    kind: str
    parent: str
    public: bool


class Passage(NamedTuple):
    """Whole lines of a file."""

    path: str
    start_line: int
    end_line: int
    text: str
    subject: Subject | None = None

    @property
    def has_header(self) -> bool:
        """Whether its subject is defined here."""
        return bool(self.subject and self.start_line <= self.subject.line <= self.end_line)


class _Part(NamedTuple):
    """A stretch of a file, in bytes."""

    start: int
    end: int
    subject: Subject | None


def in_chunks(db: sqlite3.Connection, chunks: Iterable[int]) -> Iterator[tuple[int, Passage]]:
    """Each chunk with each passage that overlaps it. A chunk that is gone is left out."""
    for file, ids in groupby(sorted(chunks), lambda chunk: chunk // CHUNKS_PER_FILE):
        for path, source in db.execute(
            "SELECT path, text FROM files JOIN sources ON file = id WHERE id = ?", (file,)
        ):
            parts = list(_parts(source, map(Subject._make, db.execute(_DEFINITIONS, (file,)))))
            for chunk in ids:
                for span in db.execute("SELECT start_line, start, end FROM chunks WHERE id = ?", (chunk,)):
                    yield from ((chunk, each) for each in _passages(as_path(path), source, parts, *span))


def _parts(source: bytes, subjects: Iterable[Subject]) -> Iterator[_Part]:
    """Cuts all of the source. Each stretch belongs to the innermost definition that is worth its own."""
    at, open_ = 0, list[tuple[int, Subject]]()  # Each with the end of its last line.
    for subject in (*subjects, None):
        begins = subject.start if subject else len(source) + 1
        while open_ and open_[-1][0] <= begins:
            end, closed = open_.pop()
            yield _Part(at, at := max(at, end), closed)
        outer = open_[-1][1] if open_ else None
        if subject is None:
            yield _Part(at, len(source), None)
        elif not (outer and _keeps_whole(outer, subject)):
            yield _Part(at, at := max(at, _with_comment(source, subject.start)), outer)
            open_.append((source.find(b"\n", subject.end - 1) + 1 or len(source), subject))


def _keeps_whole(outer: Subject, inner: Subject) -> bool:
    """A function keeps those inside it, unless it is so long that it is more of a module."""
    short_function = outer.kind in CALLABLE_KINDS and outer.end - outer.start <= MAX_WHOLE_BYTES
    return short_function or inner.line == outer.line or inner.start >= outer.end


def _with_comment(source: bytes, offset: int) -> int:
    """Some styles leave an empty line between a block comment and what it describes."""
    start = with_preamble(source, offset)
    return with_preamble(source, start - 2) if source.endswith(b"*/\n\n", 0, start) else start


def _passages(
    path: str, source: bytes, parts: list[_Part], line: int, chunk_start: int, chunk_end: int
) -> Iterator[Passage]:
    for start, end, subject in parts[bisect_left(parts, chunk_start + 1, key=lambda part: part.end) :]:
        if start >= chunk_end:
            break
        if not subject or end - start > MAX_WHOLE_BYTES:
            start, end = max(start, chunk_start), min(end, chunk_end)
        text = source[start:end].decode().rstrip()
        if text.strip(" \t\n})];,") not in ("", "end"):  # Not just what closes a block.
            empty_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
            first = line + source.count(b"\n", chunk_start, start) - source.count(b"\n", start, chunk_start)
            shown = text.split("\n", empty_lines)[-1]
            yield Passage(path, first + empty_lines, first + text.count("\n"), shown, subject)
