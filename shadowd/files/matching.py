"""Finding a passage in a text: exactly, or failing that, the place most like it."""

import heapq
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import accumulate

from shadowd.files.text import split_lines

MIN_SIMILARITY = 0.6
MIN_PART_CHARS = 8
MAX_CANDIDATES = 20
MAX_COMPARED_CHARS = 1000
MAX_TOTAL_COMPARED_CHARS = 4000

_WORD = re.compile(r"\w{1,3}|\S")  # Short pieces, so that a misspelt word still shares some.


def occurrences(text: str, passage: str, *, overlapping: bool = False) -> Iterator[int]:
    start = text.find(passage)
    while start >= 0:
        yield start
        start = text.find(passage, start + (1 if overlapping else len(passage)))


def line_numbers(text: str, positions: Iterable[int]) -> Iterator[int]:
    line, previous = 1, 0
    for position in positions:
        line += text.count("\n", previous, position)
        previous = position
        yield line


def find_partly(text: str, passage: str) -> int | None:
    """Where `text` has the passage's start or its end, whichever matches further, if that is far enough."""
    lengths = range(1, len(passage) + 1)
    head = bisect_left(lengths, True, key=lambda length: passage[:length] not in text)
    tail = bisect_left(lengths, True, key=lambda length: passage[-length:] not in text)
    if max(head, tail) < max(MIN_PART_CHARS, len(passage) // 4):
        return None
    return text.find(passage[:head] if head >= tail else passage[-tail:])


def closest(text: str, passage: str) -> tuple[int, list[str]] | None:
    """The first line number and the lines of the likest passage, if one is like enough."""
    lines = split_lines(text)
    height = min(len(split_lines(passage.strip())), len(lines))
    if not height:
        return None
    wanted = _squeezed(passage)

    def similarity(start: int) -> float:
        candidate = _squeezed("".join(lines[start : start + height]))
        matcher = SequenceMatcher(None, candidate, wanted, autojunk=False)
        # The passage may be only a part of these lines, so the part around the best match is tried too.
        anchor = matcher.find_longest_match()
        part = candidate[max(0, anchor.a - anchor.b) :][: len(wanted)]
        return max(matcher.ratio(), SequenceMatcher(None, part, wanted, autojunk=False).ratio())

    affordable = MAX_TOTAL_COMPARED_CHARS // len(wanted)
    scores = {start: similarity(start) for start in _candidates(lines, passage, height)[:affordable]}
    best = max(scores, key=scores.__getitem__)
    return (best + 1, lines[best : best + height]) if scores[best] >= MIN_SIMILARITY else None


def _candidates(lines: list[str], passage: str, height: int) -> list[int]:
    """Where the windows start that share the most, and the rarest, words with the passage."""
    words = frozenset(_WORD.findall(passage))
    shared = [tuple(words.intersection(_WORD.findall(line))) for line in lines]
    frequency = Counter(word for line in shared for word in line)
    sums = [0.0, *accumulate(sum(frequency[word] ** -0.5 for word in line) for line in shared)]
    starts = range(len(lines) - height + 1)
    return heapq.nlargest(MAX_CANDIDATES, starts, key=lambda start: sums[start + height] - sums[start])


def _squeezed(text: str) -> str:
    return " ".join(text.split())[:MAX_COMPARED_CHARS]
