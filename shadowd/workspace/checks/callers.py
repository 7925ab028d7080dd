"""The files that an edit may have broken, found in the index by the names that they use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from shadowd.index import symbols
from shadowd.lsp.problems import Location
from shadowd.lsp.recipes.table import recipe_for
from shadowd.service import Caller
from shadowd.workspace.checks.syntax_check import Impact
from shadowd.workspace.registry import index_for

INDEX_SECONDS = 15
MAX_USERS_CHECKED = 64
MAX_INFERRING_USERS = 8  # A new body seldom breaks a caller, so only the likeliest are tried.
MAX_CANDIDATES = 1000


@dataclass(frozen=True)
class Users:
    """The files that use what an edit changed."""

    files: Sequence[Path] = ()  # The likeliest first.
    calls: Mapping[str, Sequence[Location]] | None = None  # Of the functions whose signature changed.
    caveat: str | None = None


async def users_of(caller: Caller, impacts: Mapping[Path, Impact], latest: Path) -> Users:
    """Calls are listed for the `latest` edit only."""
    exposed = [name for impact in impacts.values() for name in impact.exposed]
    inferred = [name for impact in impacts.values() for name in impact.inferred]
    if not (exposed or inferred):
        return Users()
    index = await index_for(caller)
    state = await index.refresh()
    if not (state.complete or index.tree.oversized):  # The edit does not wait for this, so we can.
        with anyio.move_on_after(INDEX_SECONDS) as waiting:
            await index.build()
        state = index.state(checked=not waiting.cancelled_caught)

    async def using(names: list[str]) -> list[Path]:
        files = await index.read(symbols.files_using, names, MAX_CANDIDATES) if names else []
        return [path for file in files if recipe_for(path := index.root / file) is recipe_for(latest)]

    # A file that names the edited module, or lies beside it, is likelier to mean this `get` than another.
    importing = {*impacts, *await using([name for path in impacts for name in (path.stem, path.parent.name)])}
    folders = {path.parent for path in impacts}

    def distance(path: Path) -> int:
        return 0 if path in importing else 1 if path.parent in folders else 2

    direct, indirect = [
        sorted((path for path in await using(names) if path not in impacts), key=distance)
        for names in (exposed, inferred)
    ]
    calls = {}
    for name in impacts[latest].signature_changed if latest in impacts else ():
        references = await index.read(symbols.references, name, MAX_CANDIDATES, True)
        found = (Location(index.root / each.path, each.line, 1, each.text) for each in references)
        alike = dict.fromkeys(call for call in found if recipe_for(call.path) is recipe_for(latest))
        calls[name] = sorted(alike, key=lambda call: (call.path != latest, distance(call.path)))
    caveat = None
    if len(direct) > MAX_USERS_CHECKED:
        caveat = (
            f"Only {MAX_USERS_CHECKED} of the {len(direct)} files that use the changed names are checked."
        )
    elif exposed and not state.complete:
        caveat = "The index is not complete, so some callers may not have been checked."
    return Users([*direct[:MAX_USERS_CHECKED], *indirect[:MAX_INFERRING_USERS]], calls, caveat)
