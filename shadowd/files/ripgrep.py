"""The search of files' contents by ripgrep. It runs below a worker, so killing the worker ends it too."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.ignore import Ignores, ignored_below
from shadowd.files.project import find_program, project_root
from shadowd.files.reader import encoding_of
from shadowd.files.search import Line, Query, bad_pattern, needs_multiline
from shadowd.files.text import UTF8

Record = re.Pattern[bytes]  # One item of its output.

MAX_COMPLAINT_BYTES = 2000
FILES_PER_RUN = 400  # Even the longest names then fit on a command line.

_COUNT = re.compile(rb"([^\0]*+)\0(\d+)\r?\n")
_LINE = re.compile(rb"([^\0]*+)\0(\d+)(?:-|(:)(?:(\d+):)?)([^\n]*+)\n")
_PLAIN_NAME_GLOB = re.compile(r"(?:\*\*/)?(\*?[\w.]*(?:\{[\w.]+(?:,[\w.]+)*\})?)", re.ASCII)
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]|\\[xuUpP]")
# ripgrep's names for encodings, where they are not Python's.
_LABELS = {
    "latin-1": "latin1",
    "iso8859-16": "iso-8859-16",
    "cp874": "windows-874",
    "koi8-t": "koi8-r",
    "cp932": "shift_jis",
    **dict.fromkeys(["euc_jp", "euc_jis_2004"], "euc-jp"),
    **dict.fromkeys(["euc_kr", "cp949"], "euc-kr"),
    **dict.fromkeys(["cp950", "big5hkscs"], "big5"),
}


def find_ripgrep(env: Mapping[str, str], cwd: Path) -> Path | None:
    return find_program("rg", env, project_root(cwd))


class RipgrepSearch:
    """One query, answered by running `rg` in the folder `root`."""

    def __init__(self, rg: Path, query: Query, root: str) -> None:
        self._rg, self._query, self._root = rg, query, root

    def counts(self, only_file: str | None, glob: str | None) -> Iterator[tuple[str, int]]:
        """Each text file with a match, in no order. `glob` is a hint: other files may come too."""
        # Counting reads each file to its end, so a late NUL makes it binary however early the match is.
        count = [*self._pattern(), "--count-matches" if self._query.multiline else "--count"]
        if only_file:
            yield from map(_counted, self._run_on([only_file], count, _COUNT))
            return
        legacy: set[str] = set()
        if _BEYOND_ASCII.search(self._query.pattern):  # ASCII is the same bytes in every encoding.
            not_utf8 = self._count_below(["--count", "--invert-match", "--regexp=^.*$"], glob)
            legacy = {path for path, _ in not_utf8}
            yield from map(_counted, self._run_on(sorted(legacy), count, _COUNT))
        yield from (each for each in self._count_below(count, glob) if each[0] not in legacy)

    def lines(self, paths: Sequence[str]) -> Iterator[Line]:
        """The matching lines of these files, with their context, in order."""
        options = ["--threads=1", "--line-number", "--column", "--no-heading", "--no-context-separator"]
        options += [f"--before-context={self._query.before}", f"--after-context={self._query.after}"]
        for found in self._run_on(paths, [*self._pattern(), *options], _LINE):
            path, number, matches, offset, data = found.groups()
            column = len(data[: int(offset or 1) - 1].decode(errors="surrogateescape"))
            text = data.decode(errors="surrogateescape")
            yield Line(os.fsdecode(path[2:]), int(number), bool(matches), text, column)

    def _pattern(self) -> list[str]:
        query = self._query
        options = ["--regexp", query.pattern]
        options += ["--ignore-case"] * query.ignore_case + ["--crlf"] * query.crlf
        return options + ["--multiline", "--multiline-dotall"] * query.multiline

    def _count_below(self, options: list[str], glob: str | None) -> Iterator[tuple[str, int]]:
        """ripgrep's ignore rules only save it work. Ours decide, so that both searches see the same files."""
        options = [*options, "--hidden", "--no-ignore-global", "--glob=!.git"]
        if glob and (name := _PLAIN_NAME_GLOB.fullmatch(glob)) and name[1]:
            # As a type, since `--glob` would bring back ignored files.
            options += [f"--type-add=wanted:{name[1]}", "--type=wanted"]
        if self._query.include_ignored:
            return map(_counted, self._run([*options, "--no-ignore", "./"], _COUNT))
        root = os.path.join(self._root, "")
        ignores, ignored = Ignores.above(root).entering(root), ignored_below(root)
        if not ignores.in_repository:  # Inside one, this would bring in the ignore files around it.
            options += ["--no-require-git"]
        if ignores.lifted:
            options += ["--no-ignore-parent"]
        return (each for each in map(_counted, self._run([*options, "./"], _COUNT)) if not ignored(each[0]))

    def _run_on(self, paths: Sequence[str], options: list[str], record: Record) -> Iterator[re.Match[bytes]]:
        """Searches these files in order, each in the encoding in which Read shows it."""
        for label, group in groupby(paths, self._encoding_label):
            while batch := [f"./{path}" for path in islice(group, FILES_PER_RUN)]:
                yield from self._run([*options, "--text", f"--encoding={label}", "--", *batch], record)

    def _encoding_label(self, path: str) -> str:
        encoding = encoding_of(os.path.join(self._root, path))
        return "auto" if encoding.bom or encoding == UTF8 else _LABELS.get(encoding.codec, encoding.codec)

    def _run(self, options: list[str], record: Record) -> Iterator[re.Match[bytes]]:
        """Its output as it comes. Files that it cannot read are passed over; other complaints are raised."""
        arguments = ["--no-config", "--no-messages", "--no-ignore-messages"]
        arguments += ["--null", "--with-filename", "--no-mmap"]
        with subprocess.Popen(
            [self._rg, *arguments, *options],
            cwd=self._root,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            assert process.stdout and process.stderr
            try:
                unread = b""
                for piece in process.stdout:  # A file's name may hold a newline.
                    if found := record.match(unread := unread + piece):
                        yield found
                        unread = b""
                complaint = process.stderr.read(MAX_COMPLAINT_BYTES).decode(errors="replace").strip()
                process.stderr.close()
                code = process.wait()
            finally:
                process.kill()
        if code not in (0, 1) and (complaint or code != 2):
            raise _failure(complaint or f"{self._rg} ended with code {code}. Repair it, or take it off PATH.")


def _counted(found: re.Match[bytes]) -> tuple[str, int]:
    return os.fsdecode(found[1][2:]), int(found[2])


def _failure(complaint: str) -> Failure:
    if "--multiline" in complaint:
        return needs_multiline()
    if "regex" in complaint:  # What follows a blank line is advice on flags, which a model cannot pass.
        return bad_pattern(complaint.removeprefix("rg: ").partition("\n\n")[0])
    return Failure(complaint)
