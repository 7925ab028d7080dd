"""clangd.

It only pushes, and after a header changes it first pushes what its old copy of the headers gives, under the
current version. A file that is opened afresh has no old copy.
"""

import os
import re
from itertools import islice

from shadowd.jsonbytes import Json
from shadowd.lsp.recipes.base import LaunchContext, Recipe, ServerOptions

MAX_HEADERS = 2000
_SOURCES = {".c": "c", ".cc": "cpp", ".cpp": "cpp", ".cxx": "cpp"}
_HEADERS = {".h": "c", ".hh": "cpp", ".hpp": "cpp", ".hxx": "cpp"}
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\r?\n)*.*", re.MULTILINE)


async def _set_up(context: LaunchContext) -> ServerOptions:
    flags = [f"-I{context.root}", f"-I{context.root / 'include'}"]
    databases = [context.root / "compile_commands.json", context.root / "build/compile_commands.json"]
    described = context.manifests or any(map(os.path.exists, databases))
    return ServerOptions(
        args=[
            "--background-index=false",  # It would be written into the project.
            "--enable-config=false",
            "--clang-tidy=false",
            "--use-dirty-headers",  # Lets a caller be checked against the header as it was before an edit.
            "--log=error",
        ],
        options={
            "fallbackFlags": flags,
            "compilationDatabaseChanges": {} if described else _c_headers(context, flags),
        },
        depends_on=databases,
    )


def _c_headers(context: LaunchContext, flags: list[str]) -> Json:
    """With nothing to go by, clangd reads a `.h` file as C++, even in a project that has none."""
    suffixes = {os.path.splitext(file)[1] for file in context.files}
    if ".c" not in suffixes or any(_SOURCES.get(suffix) == "cpp" for suffix in suffixes):
        return {}
    headers = islice((f"{context.root}/{file}" for file in context.files if file.endswith(".h")), MAX_HEADERS)
    return {
        header: {"workingDirectory": "/", "compilationCommand": ["clang", "-xc-header", *flags, header]}
        for header in headers
    }


RECIPE = Recipe(
    language="c",
    programs=("clangd",),
    language_ids=_SOURCES | _HEADERS,
    install_hint="install clangd",
    set_up=_set_up,
    manifests=("compile_commands.json", "compile_flags.txt"),
    watched=(".inc", ".inl", ".ipp", ".tcc", ".def"),
    searches_open_files=True,
    preamble=_DIRECTIVE.findall,
    change_flags={"wantDiagnostics": True},  # Skips its wait for further typing.
    affects_others=lambda path: path.suffix not in _SOURCES,
)
