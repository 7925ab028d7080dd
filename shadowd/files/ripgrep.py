"""The search of files' contents by ripgrep. It runs below a worker, so killing the worker ends it too."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.ignore import ignored_below, in_repository
from shadowd.files.project import find_program, project_root
from shadowd.files.search import MAX_LINE_CHARS, Line, Query, bad_pattern, needs_multiline

CHUNK_BYTES = 256 * 1024
MAX_COMPLAINT_BYTES = 2000
FILES_PER_RUN = 400  # Even the longest names then fit on a command line.

_COUNT = re.compile(rb"([^\0]*+)\0(\d+)\r?\n")
_LINE = re.compile(rb"([^\0]*+)\0(\d+)([:-])([^\n]*+)\n")
_PLAIN_NAME_GLOB = re.compile(r"(?:\*\*/)?(\*?[\w.-]*(?:\{[\w.-]+(?:,[\w.-]+)*\})?)")


def find_ripgrep(env: Mapping[str, str], cwd: Path) -> Path | None:
    return find_program("rg", env, project_root(cwd))


class RipgrepSearch:
    """One query, answered by running `rg` in the folder `root`."""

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
            if not in_repository(self._root):  # Inside one, this would bring in the ignore files around it.
                options += ["--no-require-git"]
            options += ["--hidden", "--no-ignore-global", "--glob=!.git", "./"]
        ignored = ignored_below(self._root)  # Older ripgreps miss a rule that follows a byte order mark.
        for found in self._run(options, _COUNT):
            path = os.fsdecode(found[1][2:])
            if only_file or not ignored(path):
                yield path, int(found[2])

    def lines(self, paths: Sequence[str]) -> Iterator[Line]:
        """The matching lines of these files, with their context, in order."""
        options = [
            *("--threads=1", "--text", "--line-number", "--no-heading", "--no-context-separator"),
            *(f"--max-columns={4 * (MAX_LINE_CHARS + 2)}", "--max-columns-preview"),
            *(f"--before-context={self._query.before}", f"--after-context={self._query.after}", "--"),
        ]
        for start in range(0, len(paths), FILES_PER_RUN):
            batch = [f"./{path}" for path in paths[start : start + FILES_PER_RUN]]
            for found in self._run([*options, *batch], _LINE):
                text = found[4].decode(errors="surrogateescape")
                yield Line(os.fsdecode(found[1][2:]), int(found[2]), found[3] == b":", text)

    def _run(self, options: list[str], record: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
        """Its output as it comes. Files that it cannot read are passed over; other complaints are raised."""
        query = self._query
        arguments = ["--no-config", "--no-messages", "--no-ignore-messages"]
        arguments += ["--null", "--with-filename", "--no-mmap", "--regexp", query.pattern]
        arguments += ["--ignore-case"] * query.ignore_case + ["--crlf"] * query.crlf
        arguments += ["--multiline", "--multiline-dotall"] * query.multiline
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
                while chunk := os.read(process.stdout.fileno(), CHUNK_BYTES):
                    unread, at = unread + chunk, 0
                    while found := record.match(unread, at):
                        yield found
                        at = found.end()
                    unread = unread[at:]
                complaint = process.stderr.read(MAX_COMPLAINT_BYTES).decode(errors="replace").strip()
                process.stderr.close()
                code = process.wait()
            finally:
                process.kill()
        if code not in (0, 1) and (complaint or code != 2):
            raise _failure(complaint or f"{self._rg} ended with code {code}. Repair it, or take it off PATH.")


def _failure(complaint: str) -> Failure:
    if "--multiline" in complaint:
        return needs_multiline()
    if "regex" in complaint:  # What follows a blank line is advice on flags, which a model cannot pass.
        return bad_pattern(complaint.removeprefix("rg: ").partition("\n\n")[0])
    return Failure(complaint)
