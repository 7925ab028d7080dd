"""Text and names that look the same but are not.

A model that is shown a curly quote, a narrow space or a decomposed accent usually writes back the plain one.
"""

import os
import re
import unicodedata
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.document import common_ends

MAX_NAMES_COMPARED = 20_000
MAX_COMPARED_CHARS = 2000
MAX_DIFFERENCES = 3

_PLAIN_FORMS = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc",
    '"': "\u201c\u201d\u201e\u201f\u2033",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
    " ": "\u00a0\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))),
    "...": "\u2026",
    "": "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff",
    "\ufffd": "".join(map(chr, range(0xDC80, 0xDD00))),  # As the undecodable bytes of a name are shown.
}
_TO_PLAIN = {ord(each): plain for plain, characters in _PLAIN_FORMS.items() for each in characters}
_BLANKS = " \t" + _PLAIN_FORMS[" "]
_PIECE = re.compile(f"[{_BLANKS}]+|.[\u0300-\u036f\u3099\u309a]*", re.DOTALL)  # A letter keeps its accents.


def plain(text: str) -> str:
    """The one spelling that all texts which look like this one share."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_TO_PLAIN))


def as_on_disk(path: Path) -> Path:
    """The path, with each name that does not exist replaced by the existing one that looks like it."""
    if os.path.lexists(path):
        return path
    found = Path()
    for name in path.parts:
        found /= name if os.path.lexists(found / name) else _name_like(name, found)
    return found


def _name_like(name: str, folder: Path) -> str:
    wanted, alike = plain(name), []
    with suppress(OSError), os.scandir(folder) as entries:
        alike = sorted(
            each.name for each in islice(entries, MAX_NAMES_COMPARED) if plain(each.name) == wanted
        )
    if len(alike) > 1:
        raise Failure(
            f"{folder / name} does not exist, but several names there look like it: "
            f"{', '.join(map(ascii, alike))}. Give one of them exactly."
        )
    return alike[0] if alike else name


def find_lookalike(text: str, passage: str) -> tuple[int, int] | None:
    """The first span of `text` that differs from `passage` only in look-alike characters and in blanks."""
    wanted = _skeleton(passage)
    start = _skeleton(text).find(wanted) if wanted.strip() else -1
    if start < 0:
        return None
    first, end = _position(text, start + 1) - 1, _position(text, start + len(wanted))
    if passage[0] in _BLANKS:
        first = len(text[:first].rstrip(_BLANKS))
    if passage[-1] in _BLANKS:
        end = len(text) - len(text[end:].lstrip(_BLANKS))
    return first, end


def _skeleton(text: str) -> str:
    return unicodedata.normalize("NFD", plain(text)).replace(" ", "").replace("\t", "")


def _position(text: str, length: int) -> int:
    """The length of the shortest start of `text` whose skeleton has `length` characters."""
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        if (passed := len(_skeleton(text[low:middle]))) < length:
            low, length = middle, length - passed
        else:
            high = middle
    return high


def differences(actual: str, given: str) -> list[tuple[str, str]]:
    """The first few places where two like texts differ: what each has there, in words."""
    same = max(0, common_ends(actual, given)[0] - 100)  # Blanks are counted from their start.
    ours, theirs = (_PIECE.findall(text[same : same + MAX_COMPARED_CHARS]) for text in (actual, given))
    changes = SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes()
    pairs = (("".join(ours[a:b]), "".join(theirs[c:d])) for tag, a, b, c, d in changes if tag != "equal")
    alike = dict.fromkeys(pair for pair in pairs if _skeleton(pair[0]) == _skeleton(pair[1]))
    return [(_in_words(one), _in_words(other)) for one, other in islice(alike, MAX_DIFFERENCES)]


def _in_words(text: str) -> str:
    words = []
    for run in islice(re.finditer(r"(.)\1*", text, re.DOTALL), 4):
        character, count = run[1], len(run[0])
        if name := {" ": "space", "\t": "tab"}.get(character):
            words.append(f"{count} {name}{'s' * (count > 1)}")
        else:
            name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
            words.append(name if count == 1 else f"{count} times {name}")
    return " + ".join(words) or "nothing"
