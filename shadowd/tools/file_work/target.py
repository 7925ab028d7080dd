"""The file that a Read, Write or Edit is about, and how its lines are shown."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.reader import open_regular, read_up_to
from shadowd.files.text import decode, is_binary, is_utf8
from shadowd.store.versions import SeenFile
from shadowd.undo.contents import Contents

MAX_INLINE_BYTES = 128 << 10  # Work on more than this would hold up the event loop.
MAX_LINE_CHARS = 2000


@dataclass(frozen=True)
class Target:
    """A file, and what the chat knows of it. It is small enough to send to a worker."""

    path: Path  # With symlinks resolved.
    name: str  # As results give it.
    seen: SeenFile | None
    contents: Contents
    cap: int

    def small_text(self) -> bytes | None:
        """Its content if that is short and plain UTF-8, which is quick to work on."""
        with suppress(OSError, Failure), open_regular(self.path) as file:
            data = read_up_to(file, MAX_INLINE_BYTES)
            if data is not None and is_utf8(data) and not is_binary(data):
                return data
        return None

    def shown(self, text: str | bytes) -> str:
        """Without credentials. Results are redacted anyway, but by then a cut line could hold half a key."""
        return self.contents.redactor.text(decode(text) if isinstance(text, bytes) else text)


def without_ending(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def numbered(number: int, line: str, width: int = MAX_LINE_CHARS) -> str:
    """A line as `cat -n` prints it."""
    line = without_ending(line)
    return f"{number:6}\t{line}" if len(line) <= width else f"{number:6}\t{line[:width]}… [line cut]"
