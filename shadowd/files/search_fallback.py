"""The search of files' contents for machines that have no ripgrep, with ripgrep's syntax and results."""

import codecs
import io
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TextIO

import regex

from shadowd.files.search import Line, Query, bad_pattern, needs_multiline
from shadowd.files.walk import walk

BLOCK_CHARS = 1024 * 1024

_TOKEN = re.compile(
    r"""\\[xuUpP]\{[^}]*\} | \\. | \[:\^?\w+:\] | \[\^?\]? | \(\?(?:<?[=!]|>|P=) | \{\d+(?:,\d*)?\} | .""",
    re.VERBOSE | re.DOTALL,
)
_UNSUPPORTED = re.compile(r"\\\d|\(\?.+")
_NOT_A_STRAY_BYTE = "(?![\udc80-\udcff])"


class PythonSearch:
    def __init__(self, query: Query, root: str) -> None:
        self._query, self._root = query, root
        flags = regex.VERSION1 | regex.MULTILINE
        flags |= regex.IGNORECASE * query.ignore_case | regex.DOTALL * query.multiline
        try:
            self._pattern = regex.compile("(?-f)" + "".join(_translate(query)), flags)
        except (regex.error, ValueError) as error:
            raise bad_pattern(getattr(error, "msg", str(error))) from None

    def counts(self, only_file: str | None, glob: str | None) -> Iterator[tuple[str, int]]:
        for path in [only_file] if only_file else walk(self._root):
            with suppress(OSError), self._open(path) as file:
                if count := self._count(file, skip_binary=not only_file):
                    yield path, count

    def lines(self, paths: Sequence[str]) -> Iterator[Line]:
        for path in paths:
            before: deque[Line] = deque(maxlen=self._query.before)
            after = 0
            with suppress(OSError), self._open(path) as file:
                for number, (text, matches) in enumerate(self._judged(file), 1):
                    line = Line(path, number, matches, text)
                    if matches or after:
                        yield from (*before, line)
                        before.clear()
                        after = self._query.after if matches else after - 1
                    else:
                        before.append(line)

    def _open(self, path: str) -> TextIO:
        file = open(os.path.join(self._root, path), "rb")  # noqa: SIM115 (the wrapper closes it)
        if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return io.TextIOWrapper(file, "utf-16", "replace", newline="\n")
        return io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="\n")

    def _count(self, file: TextIO, skip_binary: bool) -> int:
        count = 0
        while block := file.read(BLOCK_CHARS):
            if not (skip_binary and "\0" in block):
                block += file.read() if self._query.multiline else file.readline()
            if skip_binary and "\0" in block:
                return 0
            if self._query.crlf:
                block = block.replace("\r\n", "\n")
            if self._query.multiline:
                count += sum(1 for _ in self._spans(block))
            elif self._pattern.search(block):
                count += sum(1 for line in _split(block) if self._pattern.search(line))
        return count

    def _judged(self, file: TextIO) -> Iterator[tuple[str, bool]]:
        """Each line, and whether a match touches it."""
        if not self._query.multiline:
            lines = (line.removesuffix("\n").removesuffix("\r" * self._query.crlf) for line in file)
            yield from ((line, self._pattern.search(line) is not None) for line in lines)
            return
        text, start = file.read(), 0
        spans = self._spans(text)
        span = next(spans, None)
        for line in _split(text):
            while span and max(span[0], span[1] - 1) < start:
                span = next(spans, None)
            start += len(line) + 1
            yield line, span is not None and span[0] < start

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        last_line_end = len(text.removesuffix("\n"))
        return (found.span() for found in self._pattern.finditer(text) if found.start() <= last_line_end)


def _split(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _translate(query: Query) -> Iterator[str]:
    """Refuses what ripgrep refuses, and respells what the two engines spell differently."""
    anchors = {r"\z": r"\Z"} if query.multiline else {r"\A": "^", r"\z": "$"}
    spellings = anchors | {".": f"(?:{_NOT_A_STRAY_BYTE}.)", r"\<": r"\m", r"\>": r"\M"}
    depth = 0  # Of character classes, which nest.
    for token in _TOKEN.findall(query.pattern):
        if token[:3] in (r"\x{", r"\u{", r"\U{"):
            token = regex.escape(chr(int(token[3:-1], 16)))
        elif token[0] == "[" and token[1:2] != ":":
            depth += 1
        elif depth:
            depth -= token == "]"
        elif _UNSUPPORTED.fullmatch(token):
            raise bad_pattern("look-around and backreferences are not supported")
        elif token == "{":
            raise bad_pattern("a { must begin a count, as in x{2,3}")
        elif token in ("\n", r"\n") and not query.multiline:
            raise needs_multiline()
        else:
            token = spellings.get(token, token)
        yield token
