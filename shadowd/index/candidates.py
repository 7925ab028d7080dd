"""The first stage of a search: which files are about the query, and which chunks are worth a closer look.

A file is scored by its best chunk's BM25, and by four signs that all of it is about the query.
Runs in workers.
"""

import heapq
import math
import sqlite3
from collections import Counter, defaultdict
from operator import itemgetter
from typing import NamedTuple

from shadowd.index import priors
from shadowd.index.database import CHUNKS_PER_FILE, below
from shadowd.index.outline import CALLABLE_KINDS, TYPE_KINDS
from shadowd.index.query import Query, Term
from shadowd.index.synonyms import abbreviations, synonyms
from shadowd.index.terms import folded

# The weight of each sign, beside the best chunk's BM25, which has 1.
THROUGHOUT, IN_NAMES, IN_PATH = 0.5, 0.25, 2.9
HEADER = 0.8  # A C header mostly repeats what its source file says.
SIZE_EXPONENT = 0.03  # Of two files that match alike, the larger does more of the work.
NAMES_OVER_BODY = 3.0
SATURATION, LENGTH_PENALTY = 2.5, 0.2  # BM25's k1 and b, for counting a file's matching chunks.
MIN_ABBREVIATION = 4
FEW_FILES = 50  # Among fewer than this, every word of a path would look common.
CANDIDATE_FILES = 100  # BM25 is the slow part, so only the likeliest files get it.
CANDIDATE_CHUNKS = 40

Scores = dict[int, float]


class Candidate(NamedTuple):
    """What is known of a chunk before its text is read."""

    prior: float  # Of its file.
    relevance: float  # Of its file. With the prior, the best file has 1.
    defining: float  # How surely it defines a name in the query.


class _File(NamedTuple):
    """What ranking needs to know of a file."""

    prior: float
    chunks: int
    name: str  # Its words, between spaces.
    folders: str


def find(
    db: sqlite3.Connection, query: Query, within: str, limit: int
) -> tuple[dict[int, Candidate], dict[Term, float]]:
    """Enough chunks for `limit` hits, and how rare each term is."""
    files = _files(db, query.text, within)
    if not (query.terms and files):
        return {}, {}
    in_body, in_names = (_chunks_having(db, query, files, column) for column in ("body", "names"))
    defining = _defining_chunks(db, query, files)
    signals = _sum(
        _scaled(_file_bm25(in_body, files), files, THROUGHOUT),
        _scaled(_file_bm25(in_names, files), files, IN_NAMES),
        _path_matches(query, files),
        _best_per_file(defining),
    )
    likeliest = heapq.nlargest(
        max(CANDIDATE_FILES, limit), signals, key=lambda file: signals[file] * files[file].prior
    )
    matching = _bm25(db, query, likeliest)
    best_chunk = _scaled(_best_per_file(matching), files, 1.0)
    relevance = {
        file: (signals[file] + best_chunk.get(file, 0)) * files[file].chunks ** SIZE_EXPONENT
        for file in likeliest
    }
    relevance = _scaled(relevance, files, 1.0)
    total = sum(file.chunks for file in files.values()) + FEW_FILES
    rarity = {term: _idf(counts.total(), total) for term, counts in in_body.items()}
    chosen = _likeliest_chunks(files, relevance, matching, defining, max(CANDIDATE_CHUNKS, limit))
    return {
        chunk: Candidate(files[file].prior, relevance.get(file, 0), defining.get(chunk, 0))
        for chunk in chosen | _named_alike(db, files, rarity)
        for file in [chunk // CHUNKS_PER_FILE]
    }, rarity


def _files(db: sqlite3.Connection, text: str, within: str) -> dict[int, _File]:
    (condition, bounds), weights = below(within), priors.weights(text)
    rows = db.execute(
        "SELECT id, role, substr(path, -2), chunks, name_words, folder_words"
        f" FROM files WHERE chunks AND {condition}",
        bounds,
    )
    return {
        file: _File(weights[role] * (HEADER if ending == b".h" else 1), count, name, folders)
        for file, role, ending, count, name, folders in rows
    }


def _chunks_having(
    db: sqlite3.Connection, query: Query, files: dict[int, _File], column: str
) -> dict[Term, Counter[int]]:
    """For each term, how many of each file's chunks have it."""
    having = {}
    for term in query.terms:
        rows = db.execute(
            "SELECT rowid / ? FROM chunk_terms(?)", (CHUNKS_PER_FILE, f"{column}: {term.match}")
        )
        having[term] = Counter(filter(files.__contains__, map(itemgetter(0), rows)))
    return having


def _file_bm25(having: dict[Term, Counter[int]], files: dict[int, _File]) -> Scores:
    """BM25 with a file as the document, and the number of its chunks that have a term as the frequency."""
    average = sum(map(itemgetter(1), files.values())) / len(files)
    base, per_chunk = SATURATION * (1 - LENGTH_PENALTY), SATURATION * LENGTH_PENALTY / average
    scores: Scores = defaultdict(float)
    for counts in having.values():
        idf = _idf(len(counts), len(files))
        for file, count in counts.items():
            scores[file] += idf * count / (count + base + per_chunk * files[file].chunks)
    return scores


def _path_matches(query: Query, files: dict[int, _File]) -> Scores:
    """Counts the terms in each path, rare ones most, and favours a file whose name says nothing else."""
    matched: Scores = defaultdict(float)
    covered: Scores = defaultdict(float)
    total = max(len(files), FEW_FILES)
    for term in query.terms:
        start, found = term.stem[:MIN_ABBREVIATION], {}
        for file, (_, _, name, folders) in files.items():
            if start in name and (letters := _letters_matched(term, name)):
                found[file] = 1.0
                covered[file] += letters / len(name.replace(" ", ""))
            elif start in folders and _letters_matched(term, folders):
                found[file] = 0.5
        idf = _idf(len(found), total) / math.log(total + 1)
        for file, share in found.items():
            matched[file] += share * idf
    weight = IN_PATH / len(query.terms) ** 0.75
    return {file: weight * count * (1 + min(covered[file], 1)) / 2 for file, count in matched.items()}


def _idf(having: int, total: int) -> float:
    return math.log((total + 1) / (having + 0.5))


def _letters_matched(term: Term, words: str) -> int:
    """By a word that the term begins, or that is short for the term, or that runs it together with others."""
    for word in words.split():
        begun = word.startswith(term.stem) if term.is_prefix else word == term.stem
        if begun or (len(word) >= MIN_ABBREVIATION and not term.joined and term.word.startswith(word)):
            return len(word)
    return len(term.stem) if len(term.stem) >= MIN_ABBREVIATION and term.stem in words.replace(" ", "") else 0


def _defining_chunks(db: sqlite3.Connection, query: Query, files: dict[int, _File]) -> Scores:
    """Those that define a name in the query. The more files define it, the less each gains."""
    scores: Scores = defaultdict(float)
    for wanted, confidence in query.names.items():
        found: Scores = defaultdict(float)
        rows = db.execute(
            "SELECT file, chunk, name, kind FROM definitions WHERE folded = ? AND NOT local"
            " AND kind != 'field'",
            (folded(wanted),),
        )
        for file, chunk, name, kind in rows:
            if file in files:
                weight = 1.0 if kind in TYPE_KINDS else 0.8 if kind in CALLABLE_KINDS else 0.4
                found[chunk] = max(found[chunk], weight if name == wanted else weight / 2)
        definers = max(1.0, sum(files[file].prior for file in _best_per_file(found)))
        for chunk, weight in found.items():
            scores[chunk] += confidence * weight / math.sqrt(definers)
    return scores


def _bm25(db: sqlite3.Connection, query: Query, files: list[int]) -> Scores:
    phrases = [term.match for term in query.terms]
    if len(phrases) == 1:  # With nothing else to go by, the very word beats those that it begins.
        phrases.append(f'"{query.terms[0].word}"')
    return dict(
        db.execute(
            f"SELECT rowid, -bm25(chunk_terms, ?, 1) FROM chunk_terms(?)"
            f" WHERE rowid / ? IN ({','.join(map(str, files))})",
            (NAMES_OVER_BODY, " OR ".join(phrases), CHUNKS_PER_FILE),
        )
    )


def _likeliest_chunks(
    files: dict[int, _File], relevance: Scores, matching: Scores, defining: Scores, limit: int
) -> set[int]:
    """The best of all, and the best of each of the best files: its first, if only its path matched."""
    top = max(matching.values(), default=1.0)
    own = _sum({chunk: score / top for chunk, score in matching.items()}, defining)
    scores = {
        chunk: (score + relevance[file]) * files[file].prior
        for chunk, score in own.items()
        if (file := chunk // CHUNKS_PER_FILE) in relevance
    }
    best_of = {chunk // CHUNKS_PER_FILE: chunk for chunk in sorted(scores, key=scores.__getitem__)}
    best_files = heapq.nlargest(limit // 2, relevance, key=lambda file: relevance[file] * files[file].prior)
    return {
        *heapq.nlargest(limit, scores, key=scores.__getitem__),
        *(best_of.get(file, file * CHUNKS_PER_FILE) for file in best_files),
    }


def _named_alike(db: sqlite3.Connection, files: dict[int, _File], rarity: dict[Term, float]) -> set[int]:
    """The chunks whose definitions' names have most of the query, counting synonyms and abbreviations."""
    scores: Scores = defaultdict(float)
    for term in rarity:
        alike = (f'"{word}"{"*" * (word in abbreviations(term))}' for word in synonyms(term))
        match = f"names: ({' OR '.join((term.match, *alike))})"
        for (chunk,) in db.execute("SELECT rowid FROM chunk_terms(?)", (match,)):
            if file := files.get(chunk // CHUNKS_PER_FILE):
                scores[chunk] += rarity[term] * file.prior
    return set(heapq.nlargest(CANDIDATE_CHUNKS // 3, scores, key=scores.__getitem__))


def _best_per_file(of_chunks: Scores) -> Scores:
    return {chunk // CHUNKS_PER_FILE: score for chunk, score in sorted(of_chunks.items(), key=itemgetter(1))}


def _scaled(scores: Scores, files: dict[int, _File], weight: float) -> Scores:
    """So that the best file, once its prior is applied, has `weight`."""
    top = max((score * files[file].prior for file, score in scores.items()), default=1.0)
    return {file: weight * score / top for file, score in scores.items()}


def _sum(*parts: Scores) -> Scores:
    total: Scores = defaultdict(float)
    for part in parts:
        for key, score in part.items():
            total[key] += score
    return total
