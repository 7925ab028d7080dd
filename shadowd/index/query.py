"""A question as the terms and names to look for. None of its characters reaches FTS5 as syntax."""

import re
from typing import NamedTuple

from shadowd.index.terms import folded, words

MAX_QUERY_CHARS = 2000
MAX_TERMS = 24
MIN_PREFIX = 3  # A shorter one matches much of the index.
MAX_WORDS_OF_A_NAME = 3

STOP_WORDS = frozenset(
    """a an and any are as at be been but by can do does for from has have how i if in into is it its like no
    not of on or our should so than that the their them then there these they this to up via was we were what
    when where whether which while who why will with without you""".split()  # noqa: SIM905
)
_ENDING = re.compile(r"(?:(?:iz|is)?(?:ations?|ing|e[drs]?|ers)|ions?|ors?|ments?|ie[sd]|ily|l?y|(?<!s)s)$")


class Term(NamedTuple):
    """One word to look for."""

    word: str
    stem: str
    joined: bool  # From several words, each of which is also a term.

    @property
    def is_prefix(self) -> bool:
        return len(self.stem) >= MIN_PREFIX or not self.stem.isascii()

    @property
    def match(self) -> str:
        """For FTS5. A stem has only letters, marks and digits, so it cannot end its quotes."""
        return f'"{self.stem}"*' if self.is_prefix else f'"{self.stem}"'


class Query(NamedTuple):
    """A parsed question."""

    text: str
    terms: list[Term]
    names: dict[str, float]  # What may be the name of a definition, and how surely.


def parse_query(text: str) -> Query:
    text = text[:MAX_QUERY_CHARS]
    split = words(text)
    parts = [part for word in split for part in word]
    compounds = ["".join(word) for word in split if len(word) > 1]
    if 1 < len(split) <= MAX_WORDS_OF_A_NAME:
        compounds.append("".join(parts))
    content_words = [part for part in parts if part not in STOP_WORDS] or parts
    by_stem = {word: word for word in compounds} | {stem(word): word for word in content_words}
    found = [Term(word, root, word in compounds) for root, word in by_stem.items()]
    return Query(text, found[:MAX_TERMS], _names(text))


def stem(word: str) -> str:
    """Without its English ending. Stems match as prefixes, so they need not be words."""
    ending = _ENDING.search(word, 3 if len(word) == 4 and word.endswith("s") else 4)
    root = word[: ending.start()] if ending else word
    return root[:-1] if ending and root[-1] == root[-2] and root[-1] in "bdgmnprt" else root


def looks_like_code(word: str) -> bool:
    return "_" in word or not (word[1:].islower() or word.isupper())


def _names(text: str) -> dict[str, float]:
    written = re.findall(r"\w+", text)
    if len(written) == 1:
        return {written[0]: 2.0}
    # A capital in mid-sentence is a hint, and so are a few words that make a name together.
    names = {word: 0.3 for word in written[1:] if word.istitle()}
    if 1 < len(written) <= MAX_WORDS_OF_A_NAME:
        names[folded("".join(written))] = 1.0
    names |= {word: 1.0 for word in written if len(word) > 1 and looks_like_code(word)}
    return dict(list(names.items())[-MAX_TERMS:])
