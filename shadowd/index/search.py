"""Keyword search. Runs in workers.

Files are ranked first, by their best chunk's BM25 and by four signs that a whole file is about the query.
Each then gives its best chunk, and its further ones at a discount.
"""

import heapq
import math
import sqlite3
from collections import Counter, defaultdict
from operator import itemgetter
from typing import NamedTuple

from shadowd.index import chunks, priors
from shadowd.index.chunks import Chunk
from shadowd.index.database import CHUNKS_PER_FILE, below
from shadowd.index.outline import CALLABLE_KINDS, TYPE_KINDS
from shadowd.index.query import Query, Term, parse_query
from shadowd.index.terms import folded, terms

# The weight of each sign, beside the best chunk's BM25, which has 1.
THROUGHOUT, IN_NAMES, IN_PATH = 0.5, 0.25, 2.9
HEADER = 0.8  # A C header mostly repeats what its source file says.
SIZE_EXPONENT = 0.03  # Of two files that match alike, the larger does more of the work.
NAMES_OVER_BODY = 3.0
FURTHER_CHUNK = 0.6
SATURATION, LENGTH_PENALTY = 2.5, 0.2  # BM25's k1 and b, for counting a file's matching chunks.
MIN_ABBREVIATION = 4
FEW_FILES = 50  # Among fewer than this, every word of a path would look common.
CANDIDATE_FILES = 100  # BM25 is the slow part, so only the likeliest files get it.
EXCERPT_LINES = 5
EXCERPT_LINE_CHARS = 160

Scores = dict[int, float]


class Hit(NamedTuple):
    """A chunk that matches."""

    chunk: Chunk
    score: float
    excerpt: str


class _File(NamedTuple):
    """What ranking needs to know of a file."""

    prior: float
    chunks: int
    name: str  # Its words, between spaces.
    folders: str


def search(db: sqlite3.Connection, text: str, within: str, limit: int) -> list[Hit]:
    query, files = parse_query(text), _files(db, text, within)
    if not (query.terms and files):
        return []
    defining = _defining_chunks(db, query, files)
    signals = _sum(
        _scaled(_file_bm25(db, query, files, "body"), files, THROUGHOUT),
        _scaled(_file_bm25(db, query, files, "names"), files, IN_NAMES),
        _path_matches(query, files),
        _best_per_file(defining),
    )
    likeliest = heapq.nlargest(
        max(CANDIDATE_FILES, limit), signals, key=lambda file: signals[file] * files[file].prior
    )
    matching = _bm25(db, query, likeliest)
    best_chunk = _scaled(_best_per_file(matching), files, 1.0)
    relevance = {
        file: (signals[file] + best_chunk.get(file, 0))
        * files[file].prior
        * files[file].chunks ** SIZE_EXPONENT
        for file in likeliest
    }
    top = max(matching.values(), default=1.0)
    scores = _chunk_scores(
        relevance, _sum({chunk: score / top for chunk, score in matching.items()}, defining)
    )
    found = chunks.load(db, heapq.nlargest(limit, scores, key=scores.__getitem__))
    found.sort(key=lambda chunk: (-scores[chunk.id], chunk.path, chunk.start_line))
    return [Hit(chunk, scores[chunk.id], _excerpt(chunk.text, query)) for chunk in found]


def excerpt(text: str, query: str) -> str:
    return _excerpt(text, parse_query(query))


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


def _file_bm25(db: sqlite3.Connection, query: Query, files: dict[int, _File], column: str) -> Scores:
    """BM25 with a file as the document, and the number of its chunks that have a term as the frequency."""
    average = sum(map(itemgetter(1), files.values())) / len(files)
    base, per_chunk = SATURATION * (1 - LENGTH_PENALTY), SATURATION * LENGTH_PENALTY / average
    scores: Scores = defaultdict(float)
    for term in query.terms:
        rows = db.execute(
            "SELECT rowid / ? FROM chunk_terms(?)", (CHUNKS_PER_FILE, f"{column}: {term.match}")
        )
        counts = Counter(map(itemgetter(0), rows))
        having = counts.keys() & files.keys()
        idf = _idf(len(having), len(files))
        for file in having:
            scores[file] += idf * counts[file] / (counts[file] + base + per_chunk * files[file].chunks)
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


def _chunk_scores(relevance: Scores, of_chunks: Scores) -> Scores:
    """A file's worth goes to its best chunk, or to its first if only its path matched, and less to others."""
    by_file: dict[int, list[int]] = defaultdict(list)
    for chunk in sorted(of_chunks, key=lambda chunk: -of_chunks[chunk]):
        by_file[chunk // CHUNKS_PER_FILE].append(chunk)
    scores = {}
    for file, value in relevance.items():
        best, *others = by_file[file] or [file * CHUNKS_PER_FILE]
        scores[best] = value
        for place, chunk in enumerate(others, 1):
            scores[chunk] = value * FURTHER_CHUNK**place * of_chunks[chunk] / of_chunks[best]
    return scores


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


def _excerpt(text: str, query: Query) -> str:
    """A few lines, from the first of those that have the most of the query's terms."""
    lines = [line.rstrip() for line in text.split("\n") if line.strip()] or [""]
    stems = [f" {term.stem}" for term in query.terms]
    counts = [sum(map(f" {terms(line.encode())}".__contains__, stems)) for line in lines]
    best = counts.index(max(counts))
    first = max(0, min(best, len(lines) - EXCERPT_LINES))
    shown = lines[first : first + EXCERPT_LINES]
    indent = min(len(line) - len(line.lstrip()) for line in shown)
    return "\n".join(_window(line[indent:], query) for line in shown)


def _window(line: str, query: Query) -> str:
    """The part of a long line in which it matches."""
    if len(line) <= EXCERPT_LINE_CHARS:
        return line
    found = [at for term in query.terms if (at := line.lower().find(term.stem)) >= 0]
    start = max(0, min(found, default=0) - EXCERPT_LINE_CHARS // 2)
    return "…" * bool(start) + line[start : start + EXCERPT_LINE_CHARS] + "…"
