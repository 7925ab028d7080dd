"""A pseudo-terminal that a test reads and types into."""

import os
import pty
import select
import termios
import time


class Terminal:
    def __init__(self):
        self._ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.theirs, (40, 120))
        self.streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)
        self.seen = b""
        self._position = 0

    def read_until(self, text: str, seconds=60) -> str:
        """All that was shown since the last call, up to and including `text`."""
        deadline = time.monotonic() + seconds
        while (found := self.seen.find(text.encode(), self._position)) < 0:
            ready, _, _ = select.select([self._ours], [], [], max(0, deadline - time.monotonic()))
            assert ready, f"{text!r} never came after {self.seen!r}"
            self.seen += os.read(self._ours, 65536)
        start, self._position = self._position, found + len(text.encode())
        return self.seen[start : self._position].decode()

    def type(self, keys: str) -> None:
        os.write(self._ours, keys.encode())

    def close(self) -> None:
        os.close(self._ours)
        os.close(self.theirs)
