"""Lists a folder's files, leaving out what is ignored. It blocks, so call it in a worker."""

import heapq
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from shadowd.files.globs import compile_glob, with_literal_brackets
from shadowd.files.ignore import Ignores
from shadowd.files.ripgrep import run_ripgrep, walk_options

MAX_DEPTH = 2048  # More than fits in a path.


def walk(
    root: str | Path,
    rg: Path | None = None,
    skip_folders: Collection[str] = (),
    hidden_folders: bool = True,
    max_depth: int = MAX_DEPTH,
) -> Iterator[str]:
    """The regular files below `root`, relative to it and in no set order. Symlinks and `.git` are left out.

    `skip_folders` are plain names, skipped at any depth. The files are the same with and without `rg`.
    """
    root = os.path.realpath(root)
    if rg is None:
        return _walk_in_python(os.path.join(root, ""), skip_folders, hidden_folders, max_depth)
    skipped = [*skip_folders] if hidden_folders else [*skip_folders, ".*"]
    return _walk_with_ripgrep(root, rg, skipped, max_depth)


def newest_files(root: Path, rg: Path | None, pattern: str, limit: int) -> tuple[list[str], int]:
    """The `limit` newest files that match a glob, and how many match in all."""
    glob, total = compile_glob(with_literal_brackets(pattern)), 0

    def ages() -> Iterator[tuple[int, str]]:
        nonlocal total
        depth = MAX_DEPTH if "**" in pattern else pattern.count("/") + 1
        for path in filter(glob.fullmatch, walk(root, rg, max_depth=depth)):
            with suppress(OSError):
                yield -os.stat(f"{root}/{path}").st_mtime_ns, path
                total += 1

    return [path for _, path in heapq.nsmallest(limit, ages())], total


def _walk_with_ripgrep(root: str, rg: Path, skipped: list[str], max_depth: int) -> Iterator[str]:
    arguments = ["--files", "--null", f"--max-depth={max_depth}", *walk_options(root)]
    arguments += [f"--glob=!{name}/" for name in skipped]
    unfinished = b""
    for chunk in run_ripgrep(rg, arguments, root):
        *paths, unfinished = (unfinished + chunk).split(b"\0")
        yield from map(os.fsdecode, paths)


def _walk_in_python(
    root: str, skip_folders: Collection[str], hidden_folders: bool, max_depth: int
) -> Iterator[str]:
    waiting = [(root, Ignores.above(root))]
    while waiting:
        folder, ignores = waiting.pop()
        if folder.count("/", len(root)) >= max_depth:
            continue
        ignores = ignores.entering(folder)
        for entry in _entries(folder):
            if entry.name == ".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                skipped = entry.name in skip_folders or (entry.name[0] == "." and not hidden_folders)
                if not skipped and not ignores.hides(entry.path, is_folder=True):
                    waiting.append((f"{entry.path}/", ignores))
            elif entry.is_file(follow_symlinks=False) and not ignores.hides(entry.path, is_folder=False):
                yield entry.path[len(root) :]


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except OSError:  # Unreadable, or gone since its parent was listed.
        return
