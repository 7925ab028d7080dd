"""The part of Grep that runs in a worker: it searches, and streams what it finds into a result."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal, NamedTuple

from shadowd.errors import Failure
from shadowd.files.ripgrep import RipgrepSearch
from shadowd.files.search import MAX_LINE_CHARS, Line, PythonSearch, Query
from shadowd.files.text import BINARY_PROBE_BYTES, is_binary
from shadowd.files.walk import glob_matcher
from shadowd.redaction import Redactor
from shadowd.shell.output import Spool

if TYPE_CHECKING:
    from shadowd.protocol.events import ResultMeta

MAX_MATCHING_FILES = 250_000  # Their names are held, to be sorted.
LINES_PER_WRITE = 1000

Mode = Literal["files_with_matches", "content", "count"]


class GrepCall(NamedTuple):
    """One call of Grep, with its paths worked out."""

    query: Query
    rg: Path | None
    root: str
    only_file: str | None
    prefix: str  # Turns a path below `root` into one that the model can use.
    glob: str | None
    mode: Mode
    numbered: bool
    limit: int | None


def grep(
    request: GrepCall, folder: Path, call_id: str, cap: int, redactor: Redactor
) -> tuple[str, "ResultMeta"]:
    with Spool(folder, call_id, cap) as spool:
        lines = _report(request, redactor)
        shown = islice(lines, request.limit)
        while not spool.full and (batch := list(islice(shown, LINES_PER_WRITE))):
            spool.write(redactor.text("\n".join(batch) + "\n"))
        more = 0 if spool.full else sum(line != "--" for line in lines)
        if not spool.excerpt.size:
            return "No matches.", {}
        return spool.result(f"({more} more not shown)" if more else "")


def _report(request: GrepCall, redactor: Redactor) -> Iterator[str]:
    query, root = request.query, request.root
    search = RipgrepSearch(request.rg, query, root) if request.rg else PythonSearch(query, root)
    if request.only_file:
        _refuse_binary(os.path.join(request.root, request.only_file))
    wanted = _glob_filter(request.glob, request.prefix)
    found = (each for each in search.counts(request.only_file, request.glob) if wanted(each[0]))
    counts = sorted(islice(found, MAX_MATCHING_FILES + 1))
    if len(counts) > MAX_MATCHING_FILES:
        raise Failure(f"More than {MAX_MATCHING_FILES} files match. Narrow the pattern, path or glob.")
    if request.mode == "content":
        return _content(search.lines([path for path, _ in counts]), request, redactor)
    if request.mode == "count":
        return (f"{request.prefix}{path}:{count}" for path, count in counts)
    return (request.prefix + path for path, _ in counts)


def _refuse_binary(path: str) -> None:
    with open(path, "rb") as file:
        start = file.read(BINARY_PROBE_BYTES)
    if is_binary(start):
        raise Failure(f"{path} is a binary file, which Grep skips. Use Bash with `grep -a` or `strings`.")


def _glob_filter(glob: str | None, prefix: str) -> Callable[[str], bool]:
    """A glob with a slash may start from the searched folder, or from the working folder."""
    if not glob:
        return lambda _: True
    pattern = glob.removeprefix("!").removeprefix("./").removesuffix("/")
    rule = glob_matcher(pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}")

    def matches(path: str) -> bool:
        return bool(rule(path) or rule(prefix + path))

    if glob.startswith("!"):
        return lambda path: not any(map(matches, (path, *map(str, PurePosixPath(path).parents[:-1]))))
    return matches


def _content(lines: Iterable[Line], request: GrepCall, redactor: Redactor) -> Iterator[str]:
    has_context = request.query.before or request.query.after
    expected = None
    for path, number, matches, text in lines:
        if has_context and expected not in (None, (path, number)):
            yield "--"
        expected = path, number + 1
        text = text.removesuffix("\r")
        if len(text) > MAX_LINE_CHARS:  # Redacted first, or the cut could leave half of a credential.
            text = redactor.text(text)[:MAX_LINE_CHARS] + "… [line cut]"
        mark = ":" if matches else "-"
        place = f"{path}{mark}{number}" if request.numbered else path
        yield f"{request.prefix}{place}{mark}{text}"
