"""Which project a folder belongs to, and finding programs that the project did not supply."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.reader import read_text


def project_root(folder: Path) -> Path:
    """The enclosing git work tree, else the folder itself, with symlinks resolved."""
    folder = folder.resolve()
    root = next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), folder)
    return folder if is_dotfile_home(root) else root


def is_dotfile_home(folder: str | Path) -> bool:
    """Whether it is the home folder, and ignores everything: a common way to keep dotfiles in git."""
    if os.path.normpath(folder) != os.path.realpath(os.path.expanduser("~")):
        return False
    with suppress(OSError, Failure):
        rules = read_text(Path(folder, ".gitignore"), max_bytes=1 << 20).splitlines()
        return any(rule.strip() in ("*", "/*", "**") for rule in rules)
    return False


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
