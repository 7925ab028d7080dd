"""What a piece of file work is given, and how it shows lines."""

from dataclasses import dataclass
from pathlib import Path

from shadowd.files.text import is_utf8
from shadowd.redaction import Redactor
from shadowd.store.versions import SeenFile
from shadowd.undo.contents import Contents

MAX_INLINE_BYTES = 128 << 10
MAX_LINE_CHARS = 2000


class NeedsWorker(Exception):
    """The work turned out too slow for the event loop, and is to start over in a worker."""


@dataclass(frozen=True)
class Job:
    path: Path  # With symlinks resolved.
    name: str  # As results give it.
    seen: SeenFile | None
    contents: Contents
    cap: int
    inline: bool = True

    @property
    def redactor(self) -> Redactor:
        return self.contents.redactor

    def size_limit(self, in_worker: int) -> int:
        return MAX_INLINE_BYTES if self.inline else in_worker

    def require_worker(self) -> None:
        if self.inline:
            raise NeedsWorker

    def require_worker_unless_plain(self, data: bytes | None) -> None:
        if self.inline and (data is None or not is_utf8(data)):
            raise NeedsWorker

    def cleaned(self, line: str) -> str:
        """Without its ending, and redacted: which must come before any cut, or half a key could show."""
        return self.redactor.text(line.removesuffix("\n").removesuffix("\r"))


def numbered(number: int, line: str, width: int = MAX_LINE_CHARS) -> str:
    """A cleaned line as `cat -n` prints it."""
    return f"{number:6}\t{line}" if len(line) <= width else f"{number:6}\t{line[:width]}… [line cut]"
