"""Which servers a project has, and how they are doing."""

from collections.abc import Sequence

from shadowd.errors import Failure
from shadowd.files.project import project_root
from shadowd.service import Caller
from shadowd.validation import OsText, Schema


class ServerStatus(Schema):
    """One language's server."""

    language: str
    name: OsText
    path: OsText | None = None  # None if it was not found.
    running: bool = False
    pid: int | None = None
    last_error: OsText | None = None
    hint: OsText | None = None


async def server_status(caller: Caller) -> list[ServerStatus]:
    """One for each language. Starts nothing."""
    from shadowd.lsp.launch import choose
    from shadowd.lsp.pool import open_pool
    from shadowd.lsp.recipes.table import RECIPES

    runtime, root = caller.runtime, project_root(caller.cwd)
    pool, settings = await runtime.shared(open_pool), runtime.settings().code_intel
    statuses = []
    for language in dict.fromkeys([*RECIPES, *settings.servers]):
        slot, crash = pool.slots.get((root, language)), pool.crashes.get((root, language))
        configured = settings.servers.get(language)
        try:
            chosen = (
                slot.server.chosen
                if slot
                else choose(language, configured, root, caller.client.env, runtime.folders)
            )
        except Failure as failure:
            name = configured.command if configured else RECIPES[language][-1].programs[-1]
            statuses.append(ServerStatus(language=language, name=name, hint=str(failure)))
            continue
        statuses.append(
            ServerStatus(
                language=language,
                name=chosen.program.name,
                path=str(chosen.program),
                running=slot is not None,
                pid=slot.server.pid if slot else None,
                last_error=crash.reason if crash else None,
                hint=chosen.recipe.faster if settings.lsp else "switched off in config.yaml",
            )
        )
    return statuses


async def stop_servers(caller: Caller) -> int:
    from shadowd.lsp.pool import open_pool

    pool, project = await caller.runtime.shared(open_pool), project_root(caller.cwd)
    return await pool.stop(lambda root, _: root == project)


def render_servers(servers: Sequence[ServerStatus]) -> str:
    def line(server: ServerStatus) -> str:
        state = (
            f"running (pid {server.pid})" if server.pid else "starting" if server.running else "not running"
        )
        parts = [server.path and f"{server.path}, {state}", server.hint]
        parts.append(server.last_error and f"last error: {server.last_error}")
        return f"{server.language}: {'; '.join(filter(None, parts))}"

    return "\n".join(map(line, servers))
