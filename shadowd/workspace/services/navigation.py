"""`goto_definition` and `find_references`: by the language server for a position, else by the index."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from pydantic import Field

from shadowd.errors import Failure, explain
from shadowd.files.project import project_root
from shadowd.index import symbols
from shadowd.service import Caller, Service
from shadowd.validation import OsText, Schema
from shadowd.workspace.paths import display_path, project_path
from shadowd.workspace.registry import index_for
from shadowd.workspace.services.answers import Answer, notes, truncation_note, with_note

MAX_DEFINITIONS = 30
MAX_REFERENCES = 200
BY_SYNTAX = (
    "Uses and calls are matched by syntax, not by type, so some may be of another thing with this name."
)


class Target(Schema):
    """A name, or a position in a file."""

    symbol: OsText | None = Field(None, description="name or Type.name")
    path: OsText | None = None
    line: int | None = Field(None, ge=1)
    column: int | None = Field(None, ge=1)


class Place(Schema):
    """A definition or a use."""

    path: OsText
    line: int
    column: int
    text: str  # A definition's signature, or the line of a use.
    kind: str | None = None  # A kind of definition, `call` or `use`.


class Places(Answer):
    """The definitions or uses found, and who found them."""

    hits: list[Place]
    source: Literal["lsp", "index"]


async def _definition(target: Target, caller: Caller) -> Places:
    return await _find("definition", _definition_by_name, MAX_DEFINITIONS, target, caller)


async def _references(target: Target, caller: Caller) -> Places:
    return await _find("references", _references_by_name, MAX_REFERENCES, target, caller)


async def _find(
    question: Literal["definition", "references"],
    by_name: Callable[[Target, Caller], Awaitable[Places]],
    limit: int,
    target: Target,
    caller: Caller,
) -> Places:
    if not (target.path and target.line):
        return await by_name(target, caller)
    from shadowd.workspace.positions import ask_server, find_position

    path, why = Path(os.path.realpath(caller.cwd / target.path)), "the language server found nothing"
    try:
        position = await find_position(caller, path, target.line, target.column, target.symbol)
        found = await ask_server(caller, question, position)
    except (Failure, OSError) as error:
        found, why = [], explain(error).rstrip(".")
    if not found:
        answer = await by_name(target, caller)
        return answer.model_copy(update={"note": notes(f"This is from the index, as {why}.", answer.note)})
    root = project_root(caller.cwd)

    def name_of(path: Path) -> str:
        return display_path(root, str(path), caller.cwd) if path.is_relative_to(root) else str(path)

    hits = [Place(path=name_of(e.path), line=e.line, column=e.column, text=e.text) for e in found[:limit]]
    return Places(hits=hits, source="lsp", note=truncation_note(len(found), limit))


async def _definition_by_name(target: Target, caller: Caller) -> Places:
    index = await index_for(caller)
    name, near = await _name(target, caller)
    found, state = await index.query(symbols.definitions, name, MAX_DEFINITIONS + 1, near)
    hits = [
        Place(
            path=display_path(index.root, each.path, caller.cwd),
            line=each.line,
            column=each.column,
            text=each.signature,
            kind=each.kind,
        )
        for each in found[:MAX_DEFINITIONS]
    ]
    note = notes(truncation_note(len(found), MAX_DEFINITIONS), state.note)
    return Places(hits=hits, source="index", complete=state.complete, note=note)


async def _references_by_name(target: Target, caller: Caller) -> Places:
    index = await index_for(caller)
    name, _ = await _name(target, caller)
    found, state = await index.query(symbols.references, name, MAX_REFERENCES + 1)
    hits = [
        Place(
            path=display_path(index.root, each.path, caller.cwd),
            line=each.line,
            column=each.column,
            text=each.text,
            kind="call" if each.is_call else "use",
        )
        for each in found[:MAX_REFERENCES]
    ]
    note = notes(truncation_note(len(found), MAX_REFERENCES), BY_SYNTAX if hits else None, state.note)
    return Places(hits=hits, source="index", complete=state.complete, note=note)


async def _name(target: Target, caller: Caller) -> tuple[str, str]:
    """The name that is asked about, and the path in the project that it was asked from."""
    index = await index_for(caller)
    path = project_path(index.root, caller.cwd, target.path) if target.path else ""
    if target.symbol:
        return target.symbol, path
    if not (path and target.line):
        raise Failure("Give a symbol, or a path and a line.", "bad_request")
    name, _ = await index.query(symbols.name_at, path, target.line, target.column)
    if name is None:
        raise Failure(
            f"The index has no name at {target.path}:{target.line}. Give a symbol instead.", "not_found"
        )
    return name, path


def _render(result: Places) -> str:
    lines = (f"{hit.path}:{hit.line}:{hit.column}: {hit.text}" for hit in result.hits)
    return with_note(lines, "None found.", result)


DEFINITION = Service(
    method="code.definition",
    tool="goto_definition",
    description="Find where something is defined. Give symbol, or to be exact: path, line and column.",
    arguments=Target,
    result=Places,
    run=_definition,
    render=_render,
)
REFERENCES = Service(
    method="code.references",
    tool="find_references",
    description="Find where something is used or called. Arguments as for goto_definition.",
    arguments=Target,
    result=Places,
    run=_references,
    render=_render,
)
