"""Between the index's paths, which are relative to the project, and a caller's, relative to its folder."""

import os
from pathlib import Path

from shadowd.errors import Failure


def display_path(root: Path, path: str, cwd: Path) -> str:
    return os.path.relpath(os.path.join(root, path), os.path.realpath(cwd))


def relative(root: Path, path: Path) -> str | None:
    """ "" for the root itself, and None for what is outside it."""
    real = Path(os.path.realpath(path))
    return "/".join(real.relative_to(root).parts) if real.is_relative_to(root) else None


def project_path(root: Path, cwd: Path, argument: str) -> str:
    """A caller's path, which must exist in the project."""
    found = relative(root, cwd / argument)
    if found is None:
        raise Failure(f"{argument} is outside the project, {root}. Give a path inside it.", "bad_request")
    if not os.path.exists(root / found):
        raise Failure(f"{argument} does not exist. Give a file or folder, relative to {cwd}.", "not_found")
    return found
