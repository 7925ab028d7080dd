"""clangd.

It only pushes, and after a header changes it first pushes what its old copy of the headers gives, under the
current version. A file that is opened afresh has no old copy.
"""

import re

from shadowd.lsp.recipes.base import Recipe, Setup, Site

_SOURCES = {".c": "c", ".cc": "cpp", ".cpp": "cpp", ".cxx": "cpp"}
_HEADERS = {".h": "c", ".hh": "cpp", ".hpp": "cpp", ".hxx": "cpp"}
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\r?\n)*.*", re.MULTILINE)


async def _set_up(site: Site) -> Setup:
    return Setup(
        args=[
            "--background-index=false",  # It would be written into the project.
            "--enable-config=false",
            "--clang-tidy=false",
            "--use-dirty-headers",  # Lets a caller be checked against the header as it was before an edit.
            "--log=error",
        ],
        options={"fallbackFlags": [f"-I{site.root}", f"-I{site.root / 'include'}"]},
        depends_on=[site.root / "compile_commands.json", site.root / "build/compile_commands.json"],
    )


RECIPE = Recipe(
    language="c",
    programs=("clangd",),
    language_ids=_SOURCES | _HEADERS,
    remedy="install clangd",
    set_up=_set_up,
    manifests=("compile_commands.json", "compile_flags.txt"),
    watched=(".inc", ".inl", ".ipp", ".tcc", ".def"),
    preamble=_DIRECTIVE.findall,
    change_flags={"wantDiagnostics": True},  # Skips its wait for further typing.
    affects_others=lambda path: path.suffix not in _SOURCES,
)
