"""Keyword search. Runs in workers.

`candidates` scores the files and picks the likeliest chunks. Those are cut into `passages`, one for each
definition. A passage's score is how well it matches by itself, plus a share of its file's score. That share
shrinks with each further passage, so a file can give several hits, but only on their own merit.
"""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shadowd.index import candidates, chunks, passages, priors
from shadowd.index.chunks import Chunk
from shadowd.index.passage_match import Matcher
from shadowd.index.passages import Passage
from shadowd.index.query import Query, parse_query
from shadowd.index.terms import folded, terms

FILE, SPELLED_OUT = 2.0, 0.5  # Beside the weights in `passage_match`.
FURTHER_PASSAGE = 0.85
EXCERPT_LINES = 5
EXCERPT_LINE_CHARS = 160


class Hit(NamedTuple):
    """A passage that matches."""

    passage: Passage
    score: float
    digest: bytes  # Of the chunk that it was found in.


def search(db: sqlite3.Connection, text: str, within: str, limit: int) -> list[Hit]:
    query = parse_query(text)
    found, rarity = candidates.find(db, query, within, limit)
    matcher, names = Matcher(rarity), set(map(folded, query.names))
    scores: dict[Passage, tuple[float, float, int]] = {}  # Its own, its file's, and its chunk.
    for chunk, passage in passages.in_chunks(db, found):
        if passage not in scores:
            prior, relevance, defining = found[chunk]
            spelled_out = passage.subject and passage.has_header and folded(passage.subject.name) in names
            own = matcher.score(passage) + (SPELLED_OUT * defining if spelled_out else 0)
            weight = prior * priors.of_passage(passage)
            scores[passage] = weight * own, weight * FILE * relevance, chunk
    taken, ranked = Counter[str](), []
    for passage, (own, of_file, chunk) in sorted(scores.items(), key=lambda each: -sum(each[1][:2])):
        if own:
            ranked.append((passage, own + of_file * FURTHER_PASSAGE ** taken[passage.path], chunk))
            taken[passage.path] += 1
    ranked.sort(key=lambda each: (-each[1], each[0].path, each[0].start_line))
    return [Hit(passage, score, chunks.digest_of(db, chunk)) for passage, score, chunk in ranked[:limit]]


def best_passages(db: sqlite3.Connection, text: str, found: Sequence[Chunk]) -> list[Hit]:
    """For chunks that were found by meaning: in each, the passage that matches best, or else the longest."""
    matcher = Matcher(dict.fromkeys(parse_query(text).terms, 1.0))
    pairs = passages.in_chunks(db, [each.id for each in found])
    best = dict(sorted(pairs, key=lambda pair: (matcher.score(pair[1]), len(pair[1].text))))
    unchanged = (each for each in found if each.id in best and chunks.digest_of(db, each.id) == each.digest)
    return [Hit(best[each.id], 0, each.digest) for each in unchanged]


def excerpt(passage: Passage, query: Query) -> dict[int, str]:
    """By number: the line that names the definition, and a few from the line that has most of the query."""
    numbered = enumerate(passage.text.split("\n"), passage.start_line)
    lines = [(number, line.rstrip()) for number, line in numbered if line.strip()]
    stems = [f" {term.stem}" for term in query.terms]
    counts = [sum(map(f" {terms(line.encode())}".__contains__, stems)) for _, line in lines]
    first = max(0, min(counts.index(max(counts)), len(lines) - EXCERPT_LINES))
    header = [each for each in lines if passage.subject and each[0] == passage.subject.line]
    shown = sorted(list(dict.fromkeys(header + lines[first:]))[:EXCERPT_LINES])
    indent = min(len(line) - len(line.lstrip()) for _, line in shown)
    return {number: _window(line[indent:], query) for number, line in shown}


def _window(line: str, query: Query) -> str:
    """The part of a long line in which it matches."""
    if len(line) <= EXCERPT_LINE_CHARS:
        return line
    found = [at for term in query.terms if (at := line.lower().find(term.stem)) >= 0]
    start = max(0, min(found, default=0) - EXCERPT_LINE_CHARS // 2)
    return "…" * bool(start) + line[start : start + EXCERPT_LINE_CHARS] + "…"
