"""The way in to search by meaning. Its code, and numpy with it, is loaded only once a model is installed."""

import importlib
from typing import TYPE_CHECKING

from anyio import to_thread

from shadowd.service import Caller
from shadowd.validation import Schema

if TYPE_CHECKING:
    from shadowd.workspace.semantic.search import Meaning


class Coverage(Schema):
    embedded: int
    chunks: int

    def __str__(self) -> str:
        return f"{self.embedded:,} of {self.chunks:,} chunks have a vector"


async def meaning_for(caller: Caller) -> "Meaning":
    await to_thread.run_sync(
        importlib.import_module, "shadowd.workspace.semantic.search"
    )  # Too slow for the loop.
    from shadowd.workspace.semantic.search import open_meaning

    return await caller.runtime.shared(open_meaning)
