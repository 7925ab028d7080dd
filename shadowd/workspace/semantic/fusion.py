"""Reciprocal rank fusion of the rankings by keywords and by meaning."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from shadowd.index import priors
from shadowd.index.chunks import Chunk
from shadowd.index.passages import Passage
from shadowd.index.query import parse_query
from shadowd.index.search import Hit
from shadowd.index.terms import terms

RANK_OFFSET = 2  # The customary 60 suits many rankings. With two, it lets two poor ranks beat a first place.
MIN_VECTOR_WEIGHT = 0.25
SAME_FILE = 0.8  # The two rankings often like one file for different parts.


class NearestChunks(NamedTuple):
    """The chunks nearest to a query, and how many of all have a vector."""

    chunks: Sequence[Chunk]  # Nearest first.
    has_vector: Callable[[bytes], bool]  # By a chunk's digest.
    embedded: int
    total: int


def fuse(
    query: str, by_keywords: Sequence[Hit], by_meaning: Sequence[Hit], nearest: NearestChunks
) -> list[Hit]:
    """`by_meaning` has a passage for each of the nearest chunks."""
    weight = max(_share_unmatched(query, by_keywords), MIN_VECTOR_WEIGHT)
    # Meaning orders two hits fairly only if each has a vector. This is the chance of that.
    fair = (nearest.embedded / nearest.total) ** 2
    votes: dict[Passage, float] = {}
    of_files: dict[str, float] = {}
    for rank, hit in enumerate(_with_priors(query, by_meaning)):
        votes.setdefault(hit.passage, weight * fair * _vote(rank))
        of_files.setdefault(hit.passage.path, SAME_FILE * votes[hit.passage])
    for rank, hit in enumerate(by_keywords):
        # A file's vote goes to its best hit by keywords.
        meaning = max(votes.get(hit.passage, 0), of_files.pop(hit.passage.path, 0))
        # Keywords cast the rest of meaning's vote, and all of it for a hit that has no vector yet.
        rest = 1 - fair if nearest.has_vector(hit.digest) else 1
        votes[hit.passage] = meaning + (1 + weight * rest) * _vote(rank)
    fused = {hit.passage: hit._replace(score=votes[hit.passage]) for hit in (*by_keywords, *by_meaning)}
    return sorted(fused.values(), key=lambda hit: -hit.score)


def _share_unmatched(query: str, by_keywords: Sequence[Hit]) -> float:
    """How much of the query the best keyword hit lacks. The more it lacks, the more meaning has to add."""
    wanted = parse_query(query).terms
    if not (wanted and by_keywords):
        return 1.0
    best = by_keywords[0].passage
    found = " " + terms(f"{best.path} {best.text}".encode(errors="replace"))
    return sum(f" {term.stem}" not in found for term in wanted) / len(wanted)


def _with_priors(query: str, ranked: Sequence[Hit]) -> list[Hit]:
    """Demotes tests, examples and docs, as keyword search does."""
    weights = priors.weights(query)
    scores = [_vote(rank) * weights[priors.role_of(hit.passage.path).name] for rank, hit in enumerate(ranked)]
    return [ranked[rank] for rank in sorted(range(len(ranked)), key=lambda rank: -scores[rank])]


def _vote(rank: int) -> float:
    return 1 / (RANK_OFFSET + rank + 1)
