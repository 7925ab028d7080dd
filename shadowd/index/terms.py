"""Text as search terms, so that `parseConfig`, `parse_config` and "parse config" have the same ones."""

import re
import unicodedata
from functools import lru_cache
from itertools import filterfalse

MAX_REMEMBERED_WORDS = 50_000
MAX_WORD_BYTES = 80  # Longer ones are hashes and encoded data.

_PUNCTUATION_TO_SPACE = bytes(
    byte if byte > 127 or chr(byte).isalnum() or chr(byte) == "_" else ord(" ") for byte in range(256)
)
_BEYOND_ASCII = re.compile(rb"([\x80-\xff][\x80-\xff]*)")  # With `+`, `re` would not skip ahead to it.
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![^A-Z0-9_])[0-9]*|[A-Z]?[^A-Z0-9_]+[0-9]*|[0-9]+")
# Scripts written without spaces: Thai, Lao, Burmese, Khmer, kana, Han; and Hangul, whose particles attach.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+)"
)


def terms(text: bytes) -> str:
    """The terms of UTF-8 text, between spaces: its words, and then the parts of those in mixed case.

    Most words are in lower case, and no Python code runs for those.
    """
    spaced = _spaced(text)
    parts = filter(None, map(_parts_if_humped, filterfalse(bytes.islower, spaced.split())))
    return b" ".join([spaced.replace(b"_", b" "), *parts]).lower().decode()


def words(text: str) -> list[list[str]]:
    """The words of a text, each as its parts in lower case."""
    split = map(_PART.findall, _spaced(text.encode(errors="replace")).decode().split())
    return [[part.lower() for part in parts] for parts in split if parts]


def folded(name: str) -> str:
    """A name without its case and underscores."""
    return name.replace("_", "").casefold()


def _spaced(text: bytes) -> bytes:
    """Without accents, and with spaces for punctuation. Only ASCII keeps its case."""
    if not text.isascii():
        pieces = _BEYOND_ASCII.split(text)
        pieces[1::2] = map(_plain, pieces[1::2])
        text = b"".join(pieces)
    return text.translate(_PUNCTUATION_TO_SPACE)


@lru_cache(MAX_REMEMBERED_WORDS)
def _parts_if_humped(word: bytes) -> bytes:
    text = word[:MAX_WORD_BYTES].decode(errors="ignore")
    parts = _PART.findall(text)
    return b"" if parts == text.replace("_", " ").split() else " ".join(parts).encode()


@lru_cache(MAX_REMEMBERED_WORDS)
def _plain(run: bytes) -> bytes:
    text = unicodedata.normalize("NFKD", run.decode(errors="replace")).translate(_plain_letters)
    return _UNSPACED.sub(lambda found: f" {_pairs(found[0])} ", unicodedata.normalize("NFC", text)).encode()


def _pairs(run: str) -> str:
    return " ".join(map(str.__add__, run, run[1:] + " "))


class _PlainLetters(dict[int, str]):
    """For `str.translate`: drops accents, and turns all but letters, marks and digits into spaces."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if 0x300 <= code <= 0x36F:
            self[code] = ""
        elif character.isascii():
            self[code] = character
        else:
            self[code] = character.casefold() if unicodedata.category(character)[0] in "LMN" else " "
        return self[code]


_plain_letters = _PlainLetters()
