"""What Grep and Glob share: where to look, how to name what is found, and how long it may take."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from shadowd.errors import Failure
from shadowd.processes.workers import WorkerLost
from shadowd.tools.base import ToolContext

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

SEARCH_TIMEOUT_SECONDS = 120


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


async def in_worker(context: ToolContext, search: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    try:
        return await context.caller.runtime.workers.run(search, *arguments, timeout=SEARCH_TIMEOUT_SECONDS)
    except WorkerLost as error:
        raise Failure(
            f"The search was given up: {error}. Try a narrower path or a simpler pattern."
        ) from None
