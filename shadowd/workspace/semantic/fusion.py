"""Reciprocal rank fusion of the rankings by keywords and by meaning."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shadowd.index import priors
from shadowd.index.chunks import Chunk
from shadowd.index.query import parse_query
from shadowd.index.search import FURTHER_CHUNK, Hit, excerpt
from shadowd.index.terms import terms

RANK_OFFSET = 2  # The customary 60 suits many rankings. With two, it lets two poor ranks beat a first place.
MIN_VECTOR_WEIGHT = 0.25


class NearestChunks(NamedTuple):
    """The chunks nearest to a query, and how many of all have a vector."""

    chunks: Sequence[Chunk]  # Nearest first.
    has_vector: Callable[[bytes], bool]  # By a chunk's digest.
    embedded: int
    total: int


def fuse(query: str, hits: Sequence[Hit], nearest: NearestChunks, limit: int) -> list[Hit]:
    """Files are fused before chunks, since the two rankings often like one file for different parts."""
    by_keywords, by_vectors = [hit.chunk for hit in hits], _with_priors(query, nearest.chunks)
    weight = max(_share_unmatched(query, by_keywords), MIN_VECTOR_WEIGHT)
    # Meaning orders two files fairly only if the best chunk of each has a vector. This is the chance of that.
    fair = (nearest.embedded / nearest.total) ** 2
    file_scores = {path: weight * fair * _vote(rank) for rank, path in enumerate(_best_by_file(by_vectors))}
    for rank, (path, chunk) in enumerate(_best_by_file(by_keywords).items()):
        # Keywords cast the rest of its vote, and all of it for a hit that has no vector yet.
        rest = 1 - fair if nearest.has_vector(chunk.digest) else 1
        file_scores[path] = file_scores.get(path, 0) + (1 + weight * rest) * _vote(rank)

    votes = {chunk: _vote(rank) for rank, chunk in enumerate(by_keywords)}
    for rank, chunk in enumerate(by_vectors):
        votes[chunk] = votes.get(chunk, 0) + weight * fair * _vote(rank)
    scores, taken = {}, Counter[str]()
    for chunk in _best_first(votes):
        scores[chunk] = file_scores[chunk.path] * FURTHER_CHUNK ** taken[chunk.path]
        taken[chunk.path] += 1
    return [Hit(chunk, scores[chunk], excerpt(chunk.text, query)) for chunk in _best_first(scores)[:limit]]


def _share_unmatched(query: str, by_keywords: Sequence[Chunk]) -> float:
    """How much of the query the best keyword hit lacks. The more it lacks, the more meaning has to add."""
    wanted = parse_query(query).terms
    if not (wanted and by_keywords):
        return 1.0
    found = " " + terms(f"{by_keywords[0].path} {by_keywords[0].text}".encode(errors="replace"))
    return sum(f" {term.stem}" not in found for term in wanted) / len(wanted)


def _with_priors(query: str, ranked: Sequence[Chunk]) -> list[Chunk]:
    """Demotes tests, examples and docs, as keyword search does."""
    weights = priors.weights(query)
    return _best_first(
        {c: _vote(rank) * weights[priors.role_of(c.path).name] for rank, c in enumerate(ranked)}
    )


def _best_by_file(ranked: Sequence[Chunk]) -> dict[str, Chunk]:
    best: dict[str, Chunk] = {}
    for chunk in ranked:
        best.setdefault(chunk.path, chunk)
    return best


def _best_first(scores: dict[Chunk, float]) -> list[Chunk]:
    return sorted(scores, key=scores.__getitem__, reverse=True)


def _vote(rank: int) -> float:
    return 1 / (RANK_OFFSET + rank + 1)
