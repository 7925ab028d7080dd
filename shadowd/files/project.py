"""Which project a folder belongs to, and finding programs that the project did not supply."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path


def project_root(folder: Path) -> Path:
    """The enclosing git work tree, else the folder itself, with symlinks resolved."""
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), folder)


def supplied_by(project: Path, path: Path, env: Mapping[str, str]) -> bool:
    """Whether the project could have chosen what is at `path`, directly or through a symlink."""
    # In the home folder or above it, "inside the project" would take in the user's own programs.
    if Path(os.path.realpath(env.get("HOME") or "/")).is_relative_to(project):
        return False
    places = (os.path.abspath(path), os.path.realpath(path.parent), os.path.realpath(path))
    return any(Path(place).is_relative_to(project) for place in places)


def trusted_path(env: Mapping[str, str], project: Path) -> list[Path]:
    """The folders of PATH, without relative ones and those inside the project."""
    folders = map(Path, env.get("PATH", os.defpath).split(os.pathsep))
    return [folder for folder in folders if folder.is_absolute() and not supplied_by(project, folder, env)]


def find_program(name: str, env: Mapping[str, str], project: Path, also: Iterable[Path] = ()) -> Path | None:
    """Looks on PATH and then in `also`, never inside the project."""
    for folder in (*map(Path, env.get("PATH", os.defpath).split(os.pathsep)), *also):
        program = folder / name
        runnable = program.is_absolute() and os.path.isfile(program) and os.access(program, os.X_OK)
        if runnable and not supplied_by(project, program, env):
            return program
    return None
