"""Finding the file or folder that a model's path means, and naming files back to it."""

import os
from dataclasses import replace
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.swap import missing_folders
from shadowd.tools.base import ToolContext
from shadowd.tools.file_work.target import Target
from shadowd.undo.contents import Contents


def target_at(given: Path, context: ToolContext) -> Target:
    path, cwd = Path(os.path.realpath(given)), context.caller.cwd
    _refuse_if_moved(path, cwd)
    contents = Contents(context.folder, context.redactor)
    name = str(given).removeprefix(f"{cwd}/")
    return Target(path, name, context.versions.files.get(str(path)), contents, context.cap)


def _refuse_if_moved(path: Path, cwd: Path) -> None:
    """A Write makes missing folders, and must not make the project anew where it used to be."""
    if not os.path.exists(cwd) and any(map(cwd.resolve().is_relative_to, missing_folders(path / "_"))):
        raise Failure(f"The working folder {cwd} has been moved or deleted. Ask the user where it is now.")


async def with_host_text(target: Target, context: ToolContext) -> Target:
    if context.host_files is None or not os.path.isfile(target.path):
        return target
    return replace(target, host_text=await context.host_files.read(target.path))


def existing(path: str | None, context: ToolContext) -> Path:
    found, cwd = context.path_of(path or "."), context.caller.cwd
    if not os.path.exists(found):
        _refuse_if_moved(found, cwd)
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
