"""Glob: finds files by name."""

import os
import re
from pathlib import Path

from pydantic import Field

from shadowd.errors import Failure
from shadowd.files.ripgrep import find_ripgrep
from shadowd.files.walk import newest_files
from shadowd.jsonbytes import well_formed
from shadowd.tools.base import Context, Result, Tool
from shadowd.tools.finding import existing, in_worker, prefix_for
from shadowd.validation import Model, OsText

MAX_FILES_SHOWN = 100

_PLAIN_FOLDERS = re.compile(r"(?:[^/*?\[{\\]*/)*")


class Arguments(Model):
    pattern: OsText
    path: OsText | None = Field(None, description="Folder; default: the working folder")


async def run(arguments: Arguments, context: Context) -> Result:
    cwd = context.caller.cwd
    folder, pattern = _anchored(existing(arguments.path, cwd), arguments.pattern)
    if folder.is_file():
        raise Failure(f"{folder} is a file. Give its folder as path, or use Read.")
    paths: list[str] = []
    total = 0
    if folder.is_dir():
        rg = find_ripgrep(context.caller.client.env, cwd)
        paths, total = await in_worker(context, newest_files, folder, rg, pattern, MAX_FILES_SHOWN)
    if not paths:
        return Result(
            "No files found." + ("" if "**" in pattern else " Begin with **/ to look in subfolders.")
        )
    prefix = prefix_for(folder, cwd)
    more = f"\n({total - len(paths)} more not shown)" if total > len(paths) else ""
    return Result(well_formed("\n".join(prefix + path for path in paths) + more))


def _anchored(folder: Path, pattern: str) -> tuple[Path, str]:
    """A pattern that leads out of the folder names the folder to walk itself."""
    pattern = pattern.removeprefix(f"{folder}/").removeprefix("./")
    if pattern.startswith(("/", "../", "~/")) and (plain := _PLAIN_FOLDERS.match(pattern)):
        return folder / os.path.expanduser(plain[0]), pattern[plain.end() :]
    return folder, pattern


TOOL = Tool(
    name="Glob",
    description=(
        "Find files by path, newest first. * stays within a folder, ** crosses folders, {a,b} is either:"
        " src/**/*.{ts,tsx}. Skips what .gitignore excludes."
    ),
    arguments=Arguments,
    effect="read",
    run=run,
    parallel=True,
)
