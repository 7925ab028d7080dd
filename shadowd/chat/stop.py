"""A stop interrupts only waiting. So the code after a wait always runs, and logs what there is."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self._waits: set[anyio.CancelScope] = set()

    def request(self, after: float = 0) -> None:
        """`after` gives the waits in progress that many seconds to end by themselves."""
        self.requested = True
        for wait in self._waits:
            wait.deadline = min(wait.deadline, anyio.current_time() + after)

    @contextmanager
    def interrupts(self) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as wait:
            self._waits.add(wait)
            if self.requested:
                wait.cancel()
            try:
                yield wait
            finally:
                self._waits.remove(wait)
