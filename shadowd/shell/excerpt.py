"""Both ends of a text of any length, in constant memory."""

from dataclasses import dataclass


@dataclass
class Excerpt:
    cap: int
    head: str = ""
    tail: str = ""
    size: int = 0
    newlines: int = 0

    def add(self, text: str) -> None:
        kept = self.cap + 2  # A final newline, and the one that shows the tail's first line to be whole.
        self.head += text[: kept - len(self.head)]
        self.tail = (self.tail + text[-kept:])[-kept:]
        self.size += len(text)
        self.newlines += text.count("\n")

    def whole(self, room: int) -> str | None:
        """The text without its final newline, if that fits."""
        return self.head.removesuffix("\n") if self.size - self.tail.endswith("\n") <= room else None

    def shortened(self, room: int, whereabouts: str) -> str:
        """Whole lines from both ends around a marker. Only a line that could never fit is cut."""
        lines = self.newlines + (not self.tail.endswith("\n"))
        if len(_marker(lines, whereabouts)) > room:
            whereabouts = ""
        free = room - len(_marker(lines, whereabouts))
        first, last = self.head.split("\n"), self.tail.removesuffix("\n").split("\n")[::-1]
        # The end is chosen twice, so that either side may use what the other leaves.
        bottom = _fitting(last, free // 2)
        reserved = free // 2 if len(last[0]) > room else _length(bottom)
        top = _fitting(first, free - reserved)
        omitted = lines - len(top)
        if len(first[0]) > room and free - reserved > 2:
            top = [first[0][: free - reserved - 2] + "…"]
        free -= _length(top)
        bottom = _fitting(last, free)
        omitted -= len(bottom)
        if len(last[0]) > room and free > 2:
            bottom = ["…" + last[0][2 - free :]]
        return "\n".join([*top, _marker(omitted, whereabouts), *reversed(bottom)])


def _marker(omitted: int, whereabouts: str) -> str:
    return f"[… {omitted} lines omitted. {whereabouts}".rstrip() + "]"


def _length(lines: list[str]) -> int:
    return sum(map(len, lines)) + len(lines)


def _fitting(lines: list[str], room: int) -> list[str]:
    for count, line in enumerate(lines):
        room -= len(line) + 1
        if room < 0:
            return lines[:count]
    return lines
