"""What a search of files' contents asks and finds, and the search by ripgrep. It blocks: use a worker."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from shadowd.errors import Failure
from shadowd.files.ripgrep import run_ripgrep, walk_options

MAX_LINE_CHARS = 2000
MAX_ARGUMENT_CHARS = 32 * 1024  # Of the file names in one run of ripgrep.

_COUNT = re.compile(rb"([^\0]*+)\0(\d+)\r?\n")
_CARRIAGE_RETURN = re.compile(r"\r|\\r|\\[xuU]\{?0*[dD]")
_LINE = re.compile(rb"([^\0]*+)\0(\d+)([:-])([^\n]*+)\n")
_PLAIN_NAME_GLOB = re.compile(r"(?:\*\*/)?(\*?[\w.-]*(?:\{[\w.-]+(?:,[\w.-]+)*\})?)")


class Query(NamedTuple):
    pattern: str
    ignore_case: bool = False
    multiline: bool = False
    before: int = 0
    after: int = 0

    @property
    def crlf(self) -> bool:
        """Read hides the CR of a line's end, so `$` passes over it, unless the pattern asks for a CR."""
        return "$" in self.pattern and not self.multiline and not _CARRIAGE_RETURN.search(self.pattern)


class Line(NamedTuple):
    path: str
    number: int
    matches: bool  # If not, it is context.
    text: str


def bad_pattern(reason: str) -> Failure:
    return Failure(
        f"The pattern is not valid: {reason}\nTo match a symbol such as ( or {{, put \\ before it."
    )


def needs_multiline() -> Failure:
    return Failure("The pattern has a line break. Set multiline to true to match across lines.")


class RipgrepSearch:
    def __init__(self, rg: Path, query: Query, root: str) -> None:
        self._rg, self._query, self._root = rg, query, root

    def counts(self, only_file: str | None, glob: str | None) -> Iterator[tuple[str, int]]:
        """Each text file with a match, in no order. `glob` is a hint: other files may come too."""
        # Counting reads each file to its end, so a late NUL makes it binary however early the match is.
        options = ["--count-matches" if self._query.multiline else "--count"]
        if only_file:
            options += ["--text", "--", f"./{only_file}"]
        else:
            if glob and (name := _PLAIN_NAME_GLOB.fullmatch(glob)) and name[1]:
                # As a type, since `--glob` would bring back ignored files.
                options += [f"--type-add=wanted:{name[1]}", "--type=wanted"]
            options += [*walk_options(self._root), "./"]
        for found in self._run(options, _COUNT):
            yield os.fsdecode(found[1][2:]), int(found[2])

    def lines(self, paths: Sequence[str]) -> Iterator[Line]:
        """The matching lines of these files, with their context, in order."""
        options = [
            *("--threads=1", "--text", "--line-number", "--no-heading", "--no-context-separator"),
            *(f"--max-columns={4 * (MAX_LINE_CHARS + 2)}", "--max-columns-preview"),
            *(f"--before-context={self._query.before}", f"--after-context={self._query.after}", "--"),
        ]
        for batch in _batches(paths):
            for found in self._run([*options, *batch], _LINE):
                text = found[4].decode(errors="surrogateescape")
                yield Line(os.fsdecode(found[1][2:]), int(found[2]), found[3] == b":", text)

    def _run(self, options: list[str], record: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
        query = self._query
        arguments = ["--null", "--with-filename", "--no-mmap", "--regexp", query.pattern]
        arguments += ["--ignore-case"] * query.ignore_case + ["--crlf"] * query.crlf
        arguments += ["--multiline", "--multiline-dotall"] * query.multiline
        unread = b""
        try:
            for chunk in run_ripgrep(self._rg, [*arguments, *options], self._root):
                unread, at = unread + chunk, 0
                while found := record.match(unread, at):
                    yield found
                    at = found.end()
                unread = unread[at:]
        except Failure as failure:
            complaint = str(failure).removeprefix("rg: ")
            if "--multiline" in complaint:
                raise needs_multiline() from None
            if "regex" in complaint:
                # What follows a blank line is advice on flags, which a model cannot pass.
                raise bad_pattern(complaint.partition("\n\n")[0]) from None
            raise


def _batches(paths: Sequence[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for path in paths:
        batch.append(f"./{path}")
        size += len(path)
        if size > MAX_ARGUMENT_CHARS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
