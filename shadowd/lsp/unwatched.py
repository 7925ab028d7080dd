"""Source files that the index does not watch but a server reads, such as generated ones that git ignores."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from shadowd.lsp.sources import DEPENDENCY_FOLDERS, stamp_of

MAX_FOLDERS = 1000
MAX_FILES = 1000
MAX_ENTRIES_PER_FOLDER = 5000


@dataclass
class _Listing:
    stamp: object
    folders: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


class Unwatched:
    """Polls them, the shallowest first. Paths are relative to the root, and a folder's ends in a slash."""

    def __init__(self, root: Path, endings: tuple[str, ...], watched: Collection[str]) -> None:
        self._root, self._endings, self._watched = f"{root}/", endings, frozenset(watched)
        self._listings: dict[str, _Listing] = {}

    def stamps(self) -> dict[str, object]:
        """Runs in a thread. Only folders that have changed are listed again."""
        folders, listings = [""], {}
        for folder in islice(folders, MAX_FOLDERS):
            known, stamp = self._listings.get(folder), stamp_of(self._root + folder)
            listings[folder] = known if known and known.stamp == stamp else self._list(folder, stamp)
            folders += listings[folder].folders
        self._listings = listings
        files = (file for listing in listings.values() for file in listing.files)
        return {file: stamp_of(self._root + file) for file in islice(files, MAX_FILES)}

    def _list(self, folder: str, stamp: object) -> _Listing:
        listing = _Listing(stamp)
        with suppress(OSError), os.scandir(self._root + folder) as entries:
            for entry in islice(entries, MAX_ENTRIES_PER_FOLDER):
                name, path = entry.name, folder + entry.name
                if name == "pyvenv.cfg" and folder:
                    return _Listing(stamp)
                if not entry.is_dir(follow_symlinks=False):
                    if name.endswith(self._endings) and path not in self._watched:
                        listing.files.append(path)
                elif not name.startswith(".") and name not in (*DEPENDENCY_FOLDERS, "__pycache__"):
                    listing.folders.append(f"{path}/")
        return listing
