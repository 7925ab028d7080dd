"""typescript-language-server.

Its pushes carry no version and it is silent about a file that stays clean, so tsserver is asked directly.
"""

import os
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.project import supplied_by
from shadowd.jsonbytes import Json
from shadowd.lsp.recipes.base import LaunchContext, Recipe, Requests, ServerOptions

INSTALL_HINT = "run `shadow install typescript`"


async def _set_up(context: LaunchContext) -> ServerOptions:
    tsserver = {"path": str(_tsserver_beside(context)), "useSyntaxServer": "never"}
    return ServerOptions(
        args=["--stdio"],
        options={"tsserver": tsserver, "disableAutomaticTypingAcquisition": True},
        depends_on=[context.root / "node_modules"],
    )


def _tsserver_beside(context: LaunchContext) -> Path:
    """Without a path that exists, the server would run the project's copy."""
    for folder in context.program.resolve().parents:
        tsserver = folder / "node_modules/typescript/lib/tsserver.js"
        if os.path.isfile(tsserver) and not supplied_by(context.root, tsserver, context.env):
            return tsserver
    raise Failure(f"TypeScript is not installed beside it; {INSTALL_HINT}", "not_found")


async def _pull(server: Requests, path: Path) -> list[Json]:
    found = []
    for command in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
        call = {"command": "typescript.tsserverRequest", "arguments": [command, {"file": path.as_uri()}]}
        found += (await server.request("workspace/executeCommand", call))["body"]
    return [
        {
            "range": {"start": {"line": each["start"]["line"] - 1, "character": each["start"]["offset"] - 1}},
            "message": each["text"],
        }
        for each in found
        if each["category"] == "error"
    ]


RECIPE = Recipe(
    language="typescript",
    programs=("typescript-language-server",),
    language_ids={
        **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
        **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
        ".tsx": "typescriptreact",
        ".jsx": "javascriptreact",
    },
    install_hint=INSTALL_HINT,
    set_up=_set_up,
    manifests=("tsconfig.json", "tsconfig.base.json", "jsconfig.json", "package.json"),
    watches_disk=True,
    searches_open_files=True,  # Where there is no `tsconfig.json`, or several.
    pull=_pull,
    rereads_late=True,
)
