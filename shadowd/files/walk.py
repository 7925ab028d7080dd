"""Finding files by name: listing a folder's files, and matching globs. It blocks, so call it in a worker."""

import heapq
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.ignore import Ignores

MAX_DEPTH = 2048  # More than fits in a path.


def walk(
    root: str | Path,
    skip_folders: Collection[str] = (),
    hidden_folders: bool = True,
    max_depth: int = MAX_DEPTH,
) -> Iterator[str]:
    """The regular files below `root` that are not ignored, relative to it and in no set order.

    Symlinks and `.git` are left out. `skip_folders` are plain names, skipped at any depth.
    """
    root = os.path.join(os.path.realpath(root), "")
    waiting = [(root, Ignores.above(root))]
    while waiting:
        folder, ignores = waiting.pop()
        if folder.count("/", len(root)) >= max_depth:
            continue
        ignores = ignores.entering(folder)
        with suppress(OSError), os.scandir(folder) as entries:  # It may be unreadable, or gone by now.
            for entry in entries:
                if entry.name == ".git":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    skipped = entry.name in skip_folders or (entry.name[0] == "." and not hidden_folders)
                    if not skipped and not ignores.hides(entry.path, is_folder=True):
                        waiting.append((f"{entry.path}/", ignores))
                elif entry.is_file(follow_symlinks=False) and not ignores.hides(entry.path, is_folder=False):
                    yield entry.path[len(root) :]


def newest_files(root: Path, pattern: str, limit: int) -> tuple[list[str], int]:
    """The `limit` newest files that match a glob, and how many match in all."""
    depth = MAX_DEPTH if "**" in pattern else pattern.count("/") + 1
    ages = []
    for path in filter(glob_matcher(pattern), walk(root, max_depth=depth)):
        with suppress(OSError):
            ages.append((-os.stat(f"{root}/{path}").st_mtime_ns, path))
    return [path for _, path in heapq.nsmallest(limit, ages)], len(ages)


def glob_matcher(pattern: str) -> Callable[[str], object]:
    """A test of relative paths. `*` stays in a folder, `**` crosses folders, and `{a,b}` is either."""
    from wcmatch import glob

    for opening, closing in ("[]", "{}"):
        if pattern.count(opening) - pattern.count(f"\\{opening}") > pattern.count(closing):
            raise Failure(f"The glob {pattern!r} is not valid: a {opening} is not closed. Correct it.")
    literal_brackets = re.sub(r"(?<!\\)[\[\]]", r"\\\g<0>", pattern)  # Web frameworks name folders `[id]`.
    try:
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE
        expressions, _ = glob.translate([pattern, literal_brackets], flags=flags)
        return re.compile("|".join(expressions) or "(?!)").match
    except Exception as error:  # The class of wcmatch's error for too many alternatives is private.
        raise Failure(f"The glob {pattern!r} is not valid: {error}. Simplify it.") from None
