"""A question as the terms to look for. None of its characters reaches FTS5 as syntax."""

import re
from typing import NamedTuple

from shadowd.index.terms import words

MAX_QUERY_CHARS = 2000
MAX_TERMS = 24
MIN_PREFIX = 3  # A shorter one matches much of the index.

STOP_WORDS = frozenset(
    """a an and any are as at be been but by can do does for from has have how i if in into is it its like no
    not of on or our should so than that the their them then there these they this to up via was we were what
    when where which while who why will with without you""".split()  # noqa: SIM905
)
_ENDING = re.compile(r"(?:(?:iz|is)?(?:ations?|ing|e[drs]?|ers)|ions?|ors?|ments?|ie[sd]|l?y|(?<!s)s)$")


class Term(NamedTuple):
    word: str
    stem: str

    @property
    def match(self) -> str:
        return (
            f'"{self.stem}"*' if len(self.stem) >= MIN_PREFIX or not self.stem.isascii() else f'"{self.stem}"'
        )


class Query(NamedTuple):
    terms: list[Term]


def parse_query(text: str) -> Query:
    split = words(text[:MAX_QUERY_CHARS])
    parts = [part for word in split for part in word]
    kept = [part for part in parts if part not in STOP_WORDS] or parts
    found = {stem(word): word for word in kept} | {
        joined: joined for word in split if word[1:] for joined in ["".join(word)]
    }
    return Query([Term(word, root) for root, word in found.items()][:MAX_TERMS])


def stem(word: str) -> str:
    """Without its English ending. Stems match as prefixes, so they need not be words."""
    ending = _ENDING.search(word, 4 if len(word) > 4 else 3 if word.endswith("s") else 4)
    root = word[: ending.start()] if ending else word
    return root[:-1] if ending and root[-1] == root[-2] and root[-1] in "bdgmnprt" else root
