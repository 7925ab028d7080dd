"""Asks a file's language server about the name at a position."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from shadowd.errors import Failure
from shadowd.index import symbols
from shadowd.lsp.problems import Location
from shadowd.lsp.recipes.table import recipe_for
from shadowd.lsp.sources import read_source
from shadowd.service import Caller
from shadowd.workspace.paths import relative
from shadowd.workspace.registry import index_for
from shadowd.workspace.servers import server_for

WAIT_SECONDS = 30
MAX_USERS_OPENED = 40
MAX_LINE_CHARS = 10_000
_WORD = re.compile(r"[\w$]+")

Question = Literal["definition", "references"]


@dataclass(frozen=True)
class Position:
    """A place in a file, with the name that is there."""

    path: Path
    line: int
    column: int
    name: str  # Empty if there is none, as on an operator.


async def find_position(
    caller: Caller, path: Path, line: int, column: int | None, symbol: str | None
) -> Position:
    """With no column: the symbol's place on the line, else that of the name which the line is about."""
    lines = (await anyio.to_thread.run_sync(read_source, path)).split("\n")
    if line > len(lines):
        raise Failure(f"the file has only {len(lines)} lines")
    words = [(word.start() + 1, word[0]) for word in _WORD.finditer(lines[line - 1][:MAX_LINE_CHARS])]
    if column:
        name = next((word for start, word in words if start <= column <= start + len(word)), "")
        return Position(path, line, column, name)
    if symbol:
        wanted: str | None = symbols.split_qualified(symbol)[1]
    else:
        index = await index_for(caller)
        wanted, _ = await index.query(symbols.name_at, relative(index.root, path) or "", line, None)
    for start, word in words:
        if word == wanted:
            return Position(path, line, start, word)
    raise Failure("the name is not on that line")


async def ask_server(caller: Caller, question: Question, position: Position) -> list[Location]:
    """Raises a failure that says why, if no server answers in time."""
    with anyio.move_on_after(WAIT_SECONDS):
        async with server_for(caller, position.path) as client:
            # Some servers search only the files that are open, and only once they have read them.
            if question == "references" and client.recipe.searches_open_files:
                users = await client.open(await _users(caller, position))
                if not client.can_pull:
                    await client.reports(users)
            documents = await client.open([position.path])
            if not documents:
                raise Failure("the file could not be read")
            if not client.can_pull:
                await client.reports(documents)
            return await client.locate(
                f"textDocument/{question}", documents[0], position.line, position.column
            )
    raise Failure(f"the language server had not answered after {WAIT_SECONDS} s")


async def _users(caller: Caller, position: Position) -> list[Path]:
    index = await index_for(caller)
    files, _ = await index.query(symbols.files_using, [position.name], MAX_USERS_OPENED)
    return [index.root / file for file in files if recipe_for(Path(file)) is recipe_for(position.path)]
