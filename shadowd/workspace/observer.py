"""Code intelligence's view of one turn's reads and edits."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from shadowd.service import Caller


class Observer:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def on_read(self, path: Path) -> None:
        """The model has read this text file."""

    async def around_edit(self, path: Path, write: Callable[[], Awaitable[None]]) -> str:
        await write()
        return ""

    def late_report(self) -> str:
        """What the checks that were left pending have found since."""
        return ""
