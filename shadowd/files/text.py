"""Any file as text. Guessing its encoding wrongly can garble what is shown, but never what is kept."""

import codecs
import re
from typing import NamedTuple

BINARY_PROBE_BYTES = 8192
GUESS_SAMPLE_BYTES = 65536
MIN_GUESS_BYTES = 10

# Encodings without state, in which ASCII is itself and no other character contains a newline byte.
_GUESSED = ("cp932", "euc_jp", "gb18030", "big5", "cp949", "cp1251", "koi8-r", "cp1253", "cp1255", "cp1256")
_DECLARABLE = re.compile(r"cp(125\d|9(32|49|50))|iso8859-\d+|koi8-.|shift_jis|euc_(jp|kr)|gb\w+|big5")
_DECLARATION = re.compile(rb"\A(?:.*\n)?.*?coding[:=][ \t\"']*([\w-]+)")
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
# Kana, or kanji where Western text would have a run of typographic marks.
_JAPANESE = re.compile(rb"[\x82\x83][\x40-\xf1]|(?<![A-Za-z])[\x81-\x9f](?:[\x80-\xfc]|.[\x81-\x9f])")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class Encoding(NamedTuple):
    codec: str
    bom: bytes = b""

    @property
    def unit(self) -> int:
        """The size of an ASCII character."""
        return len("\n".encode(self.codec))

    @property
    def errors(self) -> str:
        """The error handler under which a decoded text encodes back to its original length."""
        return "surrogateescape" if self.unit == 1 else "replace"

    def decode(self, data: bytes) -> str:
        """Without the BOM. A byte that is not valid becomes a surrogate escape: see `printable`."""
        return data[len(self.bom) : len(data) - len(data) % self.unit].decode(self.codec, self.errors)


UTF8 = Encoding("utf-8")
_MARKED = tuple(
    Encoding(codec, "\ufeff".encode(codec))
    for codec in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
)


def decode(data: bytes) -> str:
    """Never fails. Drops a BOM, keeps line endings, and gives U+FFFD for each byte that is not valid."""
    return printable(detect(data).decode(data))


def plain_utf8(data: bytes) -> bytes:
    """The text in UTF-8 with `\\n` line endings, as most files already are."""
    if is_utf8(data) and b"\r" not in data and not data.startswith(codecs.BOM_UTF8):
        return data
    return with_newlines(decode(data)).encode(errors="replace")


def printable(text: str) -> str:
    return text if text.isascii() else _ESCAPED_BYTE.sub("\ufffd", text)


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:BINARY_PROBE_BYTES] and (marked_encoding(data) or UTF8).unit == 1


def is_utf8(data: bytes) -> bool:
    return data.isascii() or _fits(data, "utf-8")


def marked_encoding(data: bytes) -> Encoding | None:
    return next((encoding for encoding in _MARKED if data.startswith(encoding.bom)), None)


def detect(data: bytes) -> Encoding:
    """Quick for all but rare legacy encodings, whose first use imports a library."""
    if marked := marked_encoding(data):
        return marked
    if is_utf8(data):
        return UTF8
    if (declared := _declared(data)) and _fits(data, declared):
        return Encoding(declared)
    sample = _non_ascii_lines(data)
    as_utf8 = sample.decode("utf-8", "surrogateescape")
    invalid = len(_ESCAPED_BYTE.findall(as_utf8))
    if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) >= 2 * invalid:
        return UTF8  # With some damage.
    return Encoding(_legacy_codec(data, sample))


def _legacy_codec(data: bytes, sample: bytes) -> str:
    # Statistical detection misjudges source files with a few foreign words, so the two usual cases go first.
    if _JAPANESE.search(sample) and _fits(data, "cp932"):
        return "cp932"
    runs = _HIGH_BYTES.findall(sample)
    if sum(map(len, runs)) > max(3 * len(runs), MIN_GUESS_BYTES):  # Whole words, not accented letters.
        from charset_normalizer import from_bytes

        guess = from_bytes(sample, cp_isolation=[*_GUESSED, "cp1252"]).best()
        if guess and guess.encoding != "cp1252" and _fits(data, guess.encoding):
            return guess.encoding
    return "cp1252" if re.search(rb"[\x80-\x9f]", sample) else "latin-1"


def _declared(data: bytes) -> str | None:
    """The encoding named in the first two lines, as Python, Ruby and XML do it."""
    declaration = _DECLARATION.match(data[:512])
    try:
        codec = codecs.lookup(declaration[1].decode()).name if declaration else ""
    except LookupError:
        return None
    return codec if _DECLARABLE.fullmatch(codec) else None


def _non_ascii_lines(data: bytes) -> bytes:
    sample = bytearray()
    for line in data.split(b"\n"):
        if not line.isascii():
            sample += line[:GUESS_SAMPLE_BYTES] + b"\n"
            if len(sample) >= GUESS_SAMPLE_BYTES:
                break
    return bytes(sample)


def _fits(data: bytes, codec: str) -> bool:
    try:
        text = data.decode(codec)
        return codec == "utf-8" or len(text.encode(codec)) == len(data)
    except UnicodeError:
        return False


def with_newlines(text: str) -> str:
    """A file's text with `\\n` for every line ending. A lone CR is one only if there is no other kind."""
    if "\r" not in text:
        return text
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def split_lines(text: str) -> list[str]:
    """With their endings. Unlike `str.splitlines`, only a newline ends a line, as for grep and compilers."""
    *lines, last = text.split("\n")
    return [line + "\n" for line in lines] + ([last] if last else [])
