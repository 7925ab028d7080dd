"""Turns a unified diff into ACP's form, the text before and after. No I/O.

There is one entry for each file, since some editors show only the first and then approve all.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

GAP = "…\n"
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass
class Side:
    """The lines of a hunk before the change, or after it."""

    start: int  # How many lines of the file come before them.
    count: int
    lines: list[str] = field(default_factory=list)


@dataclass
class FileDiff:
    """The changes to one file."""

    path: str
    created: bool
    hunks: list[tuple[Side, Side]] = field(default_factory=list)
    left_out: str = ""  # The daemon's note, if the diff was too long to send.

    @property
    def first_line(self) -> int:
        old, new = self.hunks[0]
        same = next((n for n, (a, b) in enumerate(zip(old.lines, new.lines, strict=False)) if a != b), None)
        return 1 + new.start + (min(old.count, new.count) if same is None else same)

    def whole(self, text: str, applied: bool) -> tuple[str, str] | None:
        """The file before and after, given one of the two. None if `text` does not fit the diff."""
        lines = _LINE.findall(text)
        for old, new in reversed(self.hunks):
            have, want = (new, old) if applied else (old, new)
            if self.left_out or lines[have.start : have.start + have.count] != have.lines:
                return None
            lines[have.start : have.start + have.count] = want.lines
        return ("".join(lines), text) if applied else (text, "".join(lines))

    def passages(self) -> tuple[str, str]:
        """Only the changed passages, before and after."""
        old, new = (GAP.join("".join(hunk[side].lines) for hunk in self.hunks) for side in (0, 1))
        return old, new + self.left_out


def parse_diff(unified: str) -> list[FileDiff]:
    files: list[FileDiff] = []
    lines = _lines(unified)
    for line in lines:
        if line.startswith("--- "):
            files.append(FileDiff(next(lines, "")[4:].removesuffix("\n"), created=line == "--- /dev/null\n"))
        elif files and (header := _HUNK.match(line)):
            old, new = _side(*header.group(1, 2)), _side(*header.group(3, 4))
            files[-1].hunks.append((old, new))
            while (len(old.lines) < old.count or len(new.lines) < new.count) and (line := next(lines, "")):
                if line[0] == "[":
                    files[-1].left_out = line
                    break
                for side in {"-": [old], "+": [new]}.get(line[0], [old, new]):
                    side.lines.append(line[1:])
        elif files and line.startswith("["):
            files[-1].left_out = line
    return files


def _lines(unified: str) -> Iterator[str]:
    """A line that is marked as lacking its newline comes without one."""
    for line, marked in re.findall(r"([^\n]*)\n(\\[^\n]*\n)?", unified):
        yield line if marked else line + "\n"


def _side(first: str, count: str | None) -> Side:
    size = 1 if count is None else int(count)
    return Side(int(first) - 1 if size else int(first), size)
