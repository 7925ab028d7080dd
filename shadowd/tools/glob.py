"""Glob: finds files by name."""

import os
import re
from pathlib import Path

from pydantic import Field

from shadowd.errors import Failure
from shadowd.files.walk import newest_files
from shadowd.tools.base import Result, Tool, ToolContext
from shadowd.tools.grep import run_search
from shadowd.tools.paths import existing, prefix_for
from shadowd.validation import OsText, Schema

MAX_FILES_SHOWN = 100

_PLAIN_FOLDERS = re.compile(r"(?:[^/*?\[{\\]*/)*")


class Arguments(Schema):
    """What a model passes to Glob."""

    pattern: OsText
    path: OsText | None = Field(None, description="Folder; default: the working folder")


async def run(arguments: Arguments, context: ToolContext) -> Result:
    cwd = context.caller.cwd
    folder, pattern = _anchored(existing(arguments.path, context), arguments.pattern, context)
    if not os.path.exists(folder):
        return Result(f"No files found. {folder} does not exist.")
    if not folder.is_dir():
        raise Failure(f"{folder} is a file. Give its folder as path, or use Read.")
    paths, total = await run_search(context, newest_files, folder, pattern, MAX_FILES_SHOWN)
    if not paths:
        return Result(f"No files found.{_advice(folder, pattern)}")
    prefix = prefix_for(folder, cwd)
    more = f"\n({total - len(paths)} more not shown)" if total > len(paths) else ""
    return Result("\n".join(prefix + path for path in paths) + more)


def _advice(folder: Path, pattern: str) -> str:
    if os.path.isdir(folder / pattern):
        return f" Only files are listed: for those in that folder, use {os.path.join(pattern, '**')}."
    return "" if "**" in pattern else " Begin with **/ to look in subfolders."


def _anchored(folder: Path, pattern: str, context: ToolContext) -> tuple[Path, str]:
    """A pattern that leads out of the folder names the folder to walk itself."""
    pattern = pattern.removeprefix(f"{folder}/").removeprefix("./")
    if pattern.startswith(("/", "../", "~/")) and (plain := _PLAIN_FOLDERS.match(pattern)):
        start = context.path_of(plain[0]) if pattern[0] == "~" else folder / plain[0]
        return start, pattern[plain.end() :]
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
