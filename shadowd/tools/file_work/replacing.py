"""Applying an Edit's replacements, and saying why one does not apply."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from shadowd.errors import Failure
from shadowd.files.document import Document
from shadowd.files.matching import closest, line_numbers, occurrences
from shadowd.redaction import REDACTED
from shadowd.tools.file_work.target import Target, numbered

MAX_MATCHES_LISTED = 20
MAX_PASSAGE_LINES = 60
MAX_GROWTH_CHARS = 64 << 20


class Replacement(NamedTuple):
    """A passage, and what is to stand in its place."""

    old: str
    new: str
    everywhere: bool


def apply_all(target: Target, document: Document, replacements: Sequence[Replacement]) -> Document:
    for number, replacement in enumerate(replacements, 1):
        try:
            document = _apply(target, document, replacement)
        except Failure as failure:
            if len(replacements) == 1:
                raise
            raise Failure(
                f"Edit {number} of {len(replacements)} failed, so none was made. {failure}"
            ) from None
    return document


def _apply(target: Target, document: Document, replacement: Replacement) -> Document:
    text = document.text
    old, new = replacement.old.replace("\r\n", "\n"), replacement.new.replace("\r\n", "\n")
    if not old:
        raise Failure("old_string is empty. Give the text to replace, or use Write for a whole file.")
    if old == new:
        raise Failure("old_string and new_string are the same. Give the text as it should become.")
    count = text.count(old)
    if count == 0:
        raise _no_match(target, text, old)
    if not replacement.everywhere and text.find(old) != text.rfind(old):
        raise _several_matches(target, text, old)
    if count * (len(new) - len(old)) > MAX_GROWTH_CHARS:
        raise Failure(f"Replacing all {count:,} matches would make the file huge. Narrow old_string.")
    return document.replace(((start, start + len(old)) for start in occurrences(text, old)), new)


def _no_match(target: Target, text: str, old: str) -> Failure:
    problem = f"old_string is not in {target.name}."
    shown = target.shown(text)
    if REDACTED in old and old in shown:
        return Failure(f"{problem} {REDACTED} stands for a hidden credential: match the text beside it.")
    near = closest(shown, old)
    if near is None:
        return Failure(f"{problem} Read the file and copy the text exactly, without line numbers.")
    first, lines = near
    rows = [numbered(at, line) for at, line in enumerate(lines[:MAX_PASSAGE_LINES], first)]
    advice = f"The closest passage is at line {first}. If you meant it, copy it exactly, whitespace included:"
    return Failure("\n".join([f"{problem} {advice}", *rows]))


def _several_matches(target: Target, text: str, old: str) -> Failure:
    starts = list(islice(occurrences(text, old, overlapping=True), MAX_MATCHES_LISTED))
    count = max(text.count(old), len(starts))
    lines = ", ".join(map(str, line_numbers(text, starts))) + (" and more" if count > len(starts) else "")
    return Failure(
        f"old_string occurs {count} times in {target.name}, at lines {lines}. "
        "Add surrounding text to single one out, or set replace_all."
    )
