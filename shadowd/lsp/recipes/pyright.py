"""pyright and basedpyright.

They run an interpreter to learn where packages are, and a project's own could be anything. So they get a
trusted one, and the project's virtual environments only as folders to read.
"""

import sys
from pathlib import Path

import anyio

from shadowd.files.project import find_program
from shadowd.lsp.recipes.base import LaunchContext, Recipe, ServerOptions

VENV_NAMES = (".venv", "venv", "env")


async def _set_up(context: LaunchContext) -> ServerOptions:
    packages = list(dict.fromkeys([context.root, *(manifest.parent for manifest in context.manifests)]))
    venvs = [package / name for package in packages for name in VENV_NAMES]
    if active := context.user_env.get("VIRTUAL_ENV"):
        venvs.insert(0, Path(active).absolute())
    sources, libraries = await anyio.to_thread.run_sync(_import_roots, packages, venvs)
    base_install = Path(sys.base_prefix) / "bin"
    interpreter = find_program("python3", context.env, context.root, [base_install])
    analysis = {
        "diagnosticMode": "openFilesOnly",
        "typeCheckingMode": "standard",
        "extraPaths": [str(folder) for folder in (*sources, *libraries)],
        "baselineMode": "discard",  # Otherwise basedpyright updates a file in the project.
    }
    return ServerOptions(
        args=["--stdio"],
        env={"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},  # PyPI's wrapper would look for a newer release.
        settings={
            # Given no path at all, basedpyright takes the project's `.venv`.
            "python": {"pythonPath": str(interpreter or context.scratch / "python3"), "analysis": analysis},
            "basedpyright": {"analysis": analysis},
        },
        depends_on=[*venvs, *libraries],
    )


def _import_roots(packages: list[Path], venvs: list[Path]) -> tuple[list[Path], list[Path]]:
    sources = [folder for package in packages for folder in (package / "src", package) if folder.is_dir()]
    return sources, [folder for venv in venvs for folder in venv.glob("lib/python*/site-packages")]


RECIPE = Recipe(
    language="python",
    programs=("basedpyright-langserver", "pyright-langserver"),
    language_ids={".py": "python", ".pyi": "python"},
    install_hint="run `shadow install python`",
    set_up=_set_up,
    home_folders=(".local/bin",),
    manifests=("pyproject.toml", "pyrightconfig.json", "setup.py", "setup.cfg"),
)
