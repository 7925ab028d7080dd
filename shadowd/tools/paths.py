"""Finding the file or folder that a model's path means, and naming files back to it."""

import os
from contextlib import suppress
from pathlib import Path

from shadowd.errors import Failure
from shadowd.jsonbytes import well_formed
from shadowd.tools.base import ToolContext
from shadowd.tools.file_work.target import Target
from shadowd.undo.contents import Contents


def target_for(file_path: str, context: ToolContext) -> Target:
    given = context.path_of(file_path)
    path = Path(os.path.realpath(_with_undecodable_names(given)))
    contents = Contents(context.folder, context.redactor)
    name = str(given).removeprefix(f"{context.caller.cwd}/")
    return Target(path, name, context.versions.files.get(str(path)), contents, context.cap)


def _with_undecodable_names(path: Path) -> Path:
    """A model is shown U+FFFD for a name's invalid bytes. This finds the one name that looks so."""
    if "\ufffd" not in str(path) or os.path.lexists(path):
        return path
    folder = _with_undecodable_names(path.parent)
    with suppress(OSError, ValueError):
        (name,) = (name for name in os.listdir(folder) if well_formed(name) == path.name)
        return folder / name
    return folder / path.name


def existing(path: str | None, context: ToolContext) -> Path:
    found, cwd = context.path_of(path or "."), context.caller.cwd
    if not os.path.exists(found):
        raise Failure(f"{found} does not exist. Correct the path, or leave it out to search {cwd}.")
    if not os.access(found, os.R_OK):
        raise Failure(f"{found} may not be read by this user. Search elsewhere, or tell the user.")
    return found


def prefix_for(folder: Path, cwd: Path) -> str:
    """What goes before a name in `folder`. Within `cwd` it is relative, which takes fewer tokens."""
    folder, cwd = (folder.resolve(), cwd.resolve()) if ".." in folder.parts else (folder, cwd)
    if folder == cwd:
        return ""
    return os.path.join(folder.relative_to(cwd) if folder.is_relative_to(cwd) else folder, "")
