"""Keeps the requests about one chat in order, so that those about others need not wait."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


class Lanes:
    def __init__(self) -> None:
        self._last: dict[str, anyio.Event] = {}

    @asynccontextmanager
    async def in_order(self, lane: object) -> AsyncIterator[None]:
        """Waits until all who entered this lane earlier have left it. Only a string names a lane."""
        if not isinstance(lane, str):
            yield
            return
        ahead, left = self._last.get(lane), anyio.Event()
        self._last[lane] = left
        try:
            if ahead:
                await ahead.wait()
            yield
        finally:
            left.set()
            if self._last.get(lane) is left:
                del self._last[lane]
