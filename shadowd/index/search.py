"""Keyword search: BM25 over chunks, adjusted for names, paths and whole files. Runs in workers."""

import heapq
import sqlite3
from collections import defaultdict
from typing import NamedTuple

from shadowd.index import chunks, priors
from shadowd.index.chunks import Chunk
from shadowd.index.database import CHUNKS_PER_FILE, below
from shadowd.index.query import Query, parse_query
from shadowd.index.terms import terms

EXCERPT_LINES = 6
EXCERPT_LINE_CHARS = 160


class Hit(NamedTuple):
    chunk: Chunk
    score: float
    excerpt: str


def search(db: sqlite3.Connection, text: str, within: str, limit: int) -> list[Hit]:
    query = parse_query(text)
    scores: dict[int, float] = defaultdict(float)
    for term in query.terms:
        for chunk, score in db.execute(
            "SELECT rowid, -bm25(chunk_terms, 3, 1) FROM chunk_terms WHERE chunk_terms MATCH ?", (term.match,)
        ):
            scores[chunk] += score
    condition, bounds = below(within)
    weights = priors.weights(text)
    roles = dict(db.execute(f"SELECT id, role FROM files WHERE {condition}", bounds))
    scores = {
        c: s * weights[roles[c // CHUNKS_PER_FILE]]
        for c, s in scores.items()
        if c // CHUNKS_PER_FILE in roles
    }
    best = heapq.nlargest(limit, scores, key=scores.__getitem__)
    return [Hit(chunk, scores[chunk.id], _excerpt(chunk.text, query)) for chunk in chunks.load(db, best)]


def excerpt(text: str, query: str) -> str:
    return _excerpt(text, parse_query(query))


def _excerpt(text: str, query: Query) -> str:
    """A few lines, from the first of those that have the most of the query's words."""
    lines = text.split("\n")
    spaced = [f" {terms(line.encode())}" for line in lines]
    stems = [f" {term.stem}" for term in query.terms]
    best = max(range(len(lines)), key=lambda row: sum(stem in spaced[row] for stem in stems))
    return "\n".join(line.rstrip()[:EXCERPT_LINE_CHARS] for line in lines[best : best + EXCERPT_LINES]).strip(
        "\n"
    )
