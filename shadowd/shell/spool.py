"""Output on its way to a result. It stays in memory while it is short, and goes to a file once it is not."""

import os
import zlib
from contextlib import suppress
from io import FileIO
from pathlib import Path

from shadowd.config.folders import make_private
from shadowd.jsonbytes import well_formed
from shadowd.protocol.events import ToolMeta
from shadowd.shell.excerpt import Excerpt
from shadowd.shell.scratch import result_path

MAX_FILE_BYTES = 256 * 1024 * 1024
FULL_NOTE = "[The log is capped at 256 MB. Later output was not kept.]"


class ResultMeta(ToolMeta, total=False):
    """What a host is told of a call, and what tells one shortened result from another."""

    checksum: int  # Of the whole output.


class Spool:
    """Takes text that is already redacted. Never raises: a full disk costs the file, not the result."""

    def __init__(self, folder: Path, call_id: str, cap: int) -> None:
        self.path: Path | None = None
        self.full = False
        self.problem: str | None = None  # Why there is no file, or why it is incomplete.
        self._folder, self._call_id, self._cap = folder, call_id, cap
        self._held = bytearray()
        self._file: FileIO | None = None
        self._written = 0
        self._checksum = 0

    def write(self, text: str) -> None:
        if self.full or self.problem:
            return
        try:
            data = text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            data = well_formed(text).encode()
        self._held += data
        self._checksum = zlib.crc32(data, self._checksum)
        if self._file or len(self._held) > self._cap:
            self._flush()

    def save_as(self, path: Path) -> None:
        """From now on, all output is in this file as soon as it is written."""
        try:
            if self.path:
                make_private(path.parent)
                self.path = self.path.rename(path)
        except OSError as error:
            self.problem = error.strerror
        self._flush(path)

    def result(self, excerpt: Excerpt, closing: str = "") -> tuple[str, ResultMeta]:
        """The text and `meta` of a result within the cap, with `closing` as its last lines."""
        ending = "".join(f"\n{line}" for line in (FULL_NOTE * self.full, closing) if line)
        room = self._cap - len(ending)
        if (text := excerpt.whole(room)) is not None:
            return well_formed(text + ending), {}
        if self.path is None:
            self._flush()
        meta: ResultMeta = {"truncated": True}
        if self.problem:
            whereabouts = f"The full output could not be saved: {self.problem}"
        else:
            whereabouts = f"Full output: {self.path}"
            meta |= {"overflow_path": str(self.path), "checksum": self._checksum}
        return well_formed(excerpt.shortened(room, whereabouts) + ending), meta

    def close(self, keep: bool = True) -> None:
        with suppress(OSError):
            if self._file:
                self._file.close()
            if self.path and not keep:
                self.path.unlink()

    def _flush(self, path: Path | None = None) -> None:
        data, self._held = self._held, bytearray()
        if self.full or self.problem:
            return
        room = MAX_FILE_BYTES - len(FULL_NOTE) - 2 - self._written
        if len(data) > room:
            data[room:], self.full = f"\n{FULL_NOTE}\n".encode(), True
        try:
            if self._file is None:
                path = path or result_path(self._folder, self._call_id)
                make_private(path.parent)
                self._file = FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600))
                self.path = path
            self._written += len(data)
            while data:
                del data[: self._file.write(data)]
        except OSError as error:
            self.problem = error.strerror
