"""Any file as text. Guessing its encoding wrongly can garble what is shown, but never what is kept."""

import codecs
import re
from typing import NamedTuple

BINARY_PROBE_BYTES = 8192
GUESS_SAMPLE_BYTES = 65536
# A word or two says little, and most such files are Western. So that guess wins if it is this near the best.
WESTERN_HEAD_START = 0.02

# Encodings without state, in which ASCII is itself and no other character contains a newline byte.
_GUESSABLE = (
    *("cp874", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("iso8859-2", "koi8-r", "cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_DECLARABLE = re.compile(r"cp(125\d|9(32|49|50))|iso8859-\d+|koi8-.|shift_jis|euc_(jp|kr)|gb\w+|big5")
_DECLARATION = re.compile(rb"\A(?:.*\n)?.*?coding[:=][ \t\"']*([\w-]+)")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class Encoding(NamedTuple):
    """How a file's bytes stand for its text."""

    codec: str
    bom: bytes = b""
    guessed: bool = False  # Nothing in the file names it.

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
    """The text in UTF-8 with `\\n` line endings."""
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
    """By its BOM, else UTF-8, else as its first lines declare, else as chardet guesses."""
    if marked := marked_encoding(data):
        return marked
    if is_utf8(data):
        return UTF8
    if (declared := _declared(data)) and _fits(data, declared):
        return Encoding(declared)
    # In source code, the lines that tell encodings apart may be few and far from the start.
    sample = b"\n".join(line for line in data.split(b"\n") if not line.isascii())[:GUESS_SAMPLE_BYTES]
    if _is_damaged_utf8(sample):
        return UTF8
    guess = _guess(sample)
    if guess == "cp1252" or not _fits(data, guess):  # These two keep any bytes through an edit.
        guess = "cp1252" if re.search(rb"[\x80-\x9f]", sample) else "latin-1"
    return Encoding(guess, guessed=True)


def _is_damaged_utf8(sample: bytes) -> bool:
    """Whether valid characters are no fewer than stray bytes. 0xFF alone is no sign of another encoding."""
    text = sample.replace(b"\xff", b"").decode("utf-8", "surrogateescape")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * len(_ESCAPED_BYTE.findall(text))


def _guess(sample: bytes) -> str:
    import chardet

    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_GUESSABLE, compat_names=False
    )
    western = next((guess["confidence"] for guess in guesses if guess["encoding"] == "cp1252"), 0)
    is_near = round(western, 3) > 0 and western + WESTERN_HEAD_START > guesses[0]["confidence"]
    return "cp1252" if is_near else guesses[0]["encoding"] or "cp1252"


def _declared(data: bytes) -> str | None:
    """The encoding named in the first two lines, as Python, Ruby and XML do it."""
    declaration = _DECLARATION.match(data[:512])
    try:
        codec = codecs.lookup(declaration[1].decode()).name if declaration else ""
    except LookupError:
        return None
    return codec if _DECLARABLE.fullmatch(codec) else None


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
