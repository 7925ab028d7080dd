"""Lists single folders, with a stamp for each file that the index may hold. Runs in workers."""

import os
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from shadowd.files.ignore import Ignores
from shadowd.files.secret import is_secret
from shadowd.files.skip import is_skipped
from shadowd.files.stamp import Stamp

IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")
MAX_ENTRIES = 1_000_000
MAX_DEPTH = 100


class Listing(NamedTuple):
    """The entries of one folder that are not ignored."""

    files: dict[str, Stamp]
    folders: dict[str, int]  # With their inodes, since another folder can take over a name.
    rules: dict[str, Stamp | None]  # What decides which entries are ignored, here and below.
    entries: int  # Ignored ones too.


EMPTY = Listing({}, {}, {}, 0)


def list_folders(root: str, top: str, folders: list[str]) -> list[Listing]:
    """`root` ends in a slash, as does each folder below it. The root itself is "". `top` is never skipped."""

    @cache
    def ignores_in(folder: str) -> Ignores:
        parent = folder[: folder.rfind("/", 0, -1) + 1]
        return (ignores_in(parent) if folder else Ignores.above(root)).entering(root + folder)

    # A folder can become an environment, or a build's output, after its parent was listed.
    return [
        Listing({}, {}, {}, 0)
        if folder != top and is_skipped(root + folder[:-1])
        else _list_folder(root, folder, ignores_in(folder))
        for folder in folders
    ]


def _list_folder(root: str, folder: str, ignores: Ignores) -> Listing:
    listing, count = Listing({}, {}, {}, 0), 0
    if os.path.islink(root + folder[:-1]):  # It was a folder when its parent was listed.
        return listing
    with suppress(OSError), os.scandir(root + folder) as entries:
        for count, entry in enumerate(entries, 1):
            if count > MAX_ENTRIES:
                break
            with suppress(OSError):
                _add(listing, folder, entry, ignores)
    return listing._replace(entries=count)


def _add(listing: Listing, folder: str, entry: os.DirEntry[str], ignores: Ignores) -> None:
    name = entry.name
    if name == ".git":
        listing.rules[name] = None
        return
    if name in IGNORE_FILES:
        listing.rules[name] = Stamp.of(entry.stat())
    if entry.is_dir(follow_symlinks=False):
        skipped = is_skipped(entry.path) or folder.count("/") >= MAX_DEPTH
        if not (skipped or ignores.hides(entry.path, is_folder=True)):
            listing.folders[name] = entry.inode()
    elif entry.is_file(follow_symlinks=False) and not (
        is_secret(folder + name) or ignores.hides(entry.path, is_folder=False)
    ):
        listing.files[name] = Stamp.of(entry.stat(follow_symlinks=False))
