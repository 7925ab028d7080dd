"""Turns what a program writes for a terminal into plain text, however its output is split."""

import codecs
import re

MAX_ESCAPE_CHARS = 2048
MAX_REDRAWN_LINE_CHARS = 64 * 1024

_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_TITLE_OR_LINK = rf"\][^\x07\x1b\n]{{0,{MAX_ESCAPE_CHARS}}}+"
_CONTROL = r"\[[0-?]{0,64}+[ -/]{0,4}+"
_ESCAPE = re.compile(rf"\x1b(?:{_CONTROL}[@-~]|{_TITLE_OR_LINK}(?:\x07|\x1b\\)|[ -/]{{0,4}}+[0-~])?")
_UNFINISHED_ESCAPE = re.compile(rf"\x1b(?:{_CONTROL}|{_TITLE_OR_LINK}\x1b?|[ -/]{{0,4}}+)\Z")
_OVERDRAWN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)


class EscapeFilter:
    """Decodes a stream and drops its colour codes. Bytes that are not UTF-8 become surrogate escapes."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._unfinished = ""

    def feed(self, data: bytes, final: bool = False) -> str:
        text, self._unfinished = self._unfinished + self._decoder.decode(data, final), ""
        if "\x1b" not in text:
            return text
        if not final and (found := _UNFINISHED_ESCAPE.search(text, max(0, len(text) - MAX_ESCAPE_CHARS - 3))):
            text, self._unfinished = text[: found.start()], found[0]
        return _ESCAPE.sub("", _TO_FIRST_COLUMN.sub("\r", text))


class RedrawFilter:
    """Holds a line back until it ends, since a carriage return may yet replace it."""

    def __init__(self) -> None:
        self._line = ""

    @property
    def unfinished(self) -> str:
        return self._line.rstrip("\r")

    def feed(self, text: str) -> str:
        text = self._line + text
        if "\r" in text:
            text = _OVERDRAWN.sub("", text)
        cut = text.rfind("\n") + 1
        if len(text) - cut > MAX_REDRAWN_LINE_CHARS:
            cut = len(text)
        self._line = text[cut:]
        return text[:cut].replace("\r", "")
