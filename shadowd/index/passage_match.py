"""How well one passage answers a query, by its text, its name and its place. Runs in workers."""

from collections.abc import Iterable, Mapping
from functools import cache

from shadowd.index.outline import CALLABLE_KINDS
from shadowd.index.passages import Passage
from shadowd.index.query import STOP_WORDS, Term
from shadowd.index.synonyms import MIN_ABBREVIATION, abbreviations, synonyms
from shadowd.index.terms import terms, words

# The weight of each sign. A sign is from 0 to 1, and counts the query's words by how rare they are.
TEXT = 0.6  # BM25.
IN_NAME = 0.2  # How much of the query the name has.
NAME_EXPLAINED = 0.7  # How much of the name the query has.
BOTH_WAYS = 0.4  # The product of those two.
IN_PLACE = 0.6  # How much of the query is in the path, or in the name of the type.
ANYWHERE, IF_FUNCTION, IF_PUBLIC = 0.2, 0.1, 0.2  # How much of it is in any of these.

SATURATION, LENGTH_PENALTY, USUAL_CHARS = 1.2, 0.6, 600  # BM25's k1, b and average length.
SYNONYM, ABBREVIATION = 0.6, 0.9  # Beside the word itself, which has 1.

PerTerm = list[float]


class Matcher:
    """Scores passages for one query, given how rare each of its terms is."""

    def __init__(self, rarity: Mapping[Term, float]) -> None:
        self._terms = [term for term in rarity if not term.joined] or list(rarity)
        total = sum(rarity[term] for term in self._terms)
        self._shares = [rarity[term] / total for term in self._terms]
        self._needles = [_needle(term.stem, term.is_prefix) for term in self._terms]
        self._synonyms = [
            [_needle(word, word in abbreviations(term)) for word in synonyms(term)] for term in self._terms
        ]
        self._likeness = cache(lambda word: [_likeness(term, word) for term in self._terms])
        self._words_of = cache(lambda name: list(map(self._likeness, _content_words(name))))

    def score(self, passage: Passage) -> float:
        """0 if it has nothing of the query."""
        subject = passage.subject
        name = self._words_of(subject.name) if subject and passage.has_header else []
        place = self._words_of(passage.path.rpartition(".")[0] or passage.path)
        if subject:
            place = place + self._words_of(subject.parent if passage.has_header else subject.name)
        in_name, in_place, counts = self._best(name), self._best(place), self._counts(passage.text)
        damping = SATURATION * (1 - LENGTH_PENALTY + LENGTH_PENALTY * len(passage.text) / USUAL_CHARS)
        named, explained = self._share(in_name), sum(map(max, name)) / (len(name) + 0.5)
        anywhere = self._share(min(1, max(each)) for each in zip(counts, in_name, in_place, strict=True))
        likely = IF_FUNCTION * (subject.kind in CALLABLE_KINDS) + IF_PUBLIC * subject.public if subject else 0
        return (
            TEXT * self._share(count / (count + damping) for count in counts)
            + IN_NAME * named
            + NAME_EXPLAINED * explained
            + BOTH_WAYS * named * explained
            + IN_PLACE * self._share(in_place)
            + (ANYWHERE + likely) * anywhere
        )

    def _counts(self, text: str) -> PerTerm:
        spaced = f" {terms(text.encode())} "
        return [
            spaced.count(needle) or SYNONYM * any(map(spaced.__contains__, alike))
            for needle, alike in zip(self._needles, self._synonyms, strict=True)
        ]

    def _best(self, of_words: list[PerTerm]) -> PerTerm:
        return [max(each) for each in zip(*of_words, strict=True)] or [0.0] * len(self._terms)

    def _share(self, of_terms: Iterable[float]) -> float:
        return sum(share * value for share, value in zip(self._shares, of_terms, strict=True))


def _likeness(term: Term, word: str) -> float:
    """How surely a word of a name stands for the term."""
    if word == term.stem or (term.is_prefix and word.startswith(term.stem)):
        return 1.0
    short = abbreviations(term)
    if word.startswith(short) or word.endswith(short):
        return ABBREVIATION
    begins_it = len(word) >= MIN_ABBREVIATION and term.word.startswith(word)
    holds_it = len(term.stem) > MIN_ABBREVIATION and term.stem in word
    return SYNONYM * (begins_it or holds_it or word in synonyms(term))


def _needle(root: str, is_prefix: bool) -> str:
    return f" {root}" if is_prefix else f" {root} "


def _content_words(name: str) -> list[str]:
    parts = [part for word in words(name) for part in word]
    return [part for part in parts if part not in STOP_WORDS] or parts
