"""Source files that the index does not watch but a server reads, such as generated and vendored ones."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from shadowd.files.skip import INSTALLED_FOLDERS, VERSION_CONTROL_FOLDERS
from shadowd.files.stamp import Stamp, stamp_at

# For the project's own folders, and again for the external ones, so that neither crowds out the other.
MAX_FOLDERS = 1000
MAX_FILES = 1000
MAX_ENTRIES_PER_FOLDER = 5000

_NEVER_POLLED = VERSION_CONTROL_FOLDERS | INSTALLED_FOLDERS
_OUTLYING = re.compile(r"(?:^|/)(?:\.[^/]*|vendor|target)/")


def is_external(path: str) -> bool:
    """Whether it is under a hidden folder, `vendor` or `target`, which are seldom the project's own."""
    return _OUTLYING.search(path) is not None


@dataclass
class _Listing:
    """A folder's entries, as of its stamp."""

    stamp: Stamp | None
    folders: list[str] = field(default_factory=list)
    external: list[str] = field(default_factory=list)  # Subfolders where the external part begins.
    files: list[str] = field(default_factory=list)


class Poller:
    """Stamps those files, the shallowest first. Paths are relative, and a folder's ends in a slash."""

    def __init__(self, root: Path, endings: tuple[str, ...], watched: Collection[str]) -> None:
        self._root, self._endings, self._watched = f"{root}/", endings, frozenset(watched)
        self._listings: dict[str, _Listing] = {}

    def stamps(self) -> dict[str, Stamp | None]:
        """Runs in a thread. Only folders that have changed are listed again."""
        own = self._walk([""])
        external = self._walk([folder for listing in own.values() for folder in listing.external])
        self._listings = own | external
        return self._stamps(own) | self._stamps(external)

    def _walk(self, folders: list[str]) -> dict[str, _Listing]:
        listings = {}
        for folder in islice(folders, MAX_FOLDERS):
            known, stamp = self._listings.get(folder), stamp_at(self._root + folder)
            listings[folder] = known if known and known.stamp == stamp else self._list(folder, stamp)
            folders += listings[folder].folders
        return listings

    def _stamps(self, listings: dict[str, _Listing]) -> dict[str, Stamp | None]:
        files = (file for listing in listings.values() for file in listing.files)
        return {file: stamp_at(self._root + file) for file in islice(files, MAX_FILES)}

    def _list(self, folder: str, stamp: Stamp | None) -> _Listing:
        listing, markers = _Listing(stamp), _non_source_markers(folder)
        with suppress(OSError), os.scandir(self._root + folder) as entries:
            for entry in islice(entries, MAX_ENTRIES_PER_FOLDER):
                name, path = entry.name, folder + entry.name
                if name in markers:
                    return _Listing(stamp)
                if not entry.is_dir(follow_symlinks=False):
                    if name.endswith(self._endings) and path not in self._watched:
                        listing.files.append(path)
                elif name not in _NEVER_POLLED:
                    becomes_external = is_external(f"{name}/") and not is_external(folder)
                    (listing.external if becomes_external else listing.folders).append(f"{path}/")
        return listing


def _non_source_markers(folder: str) -> list[str]:
    """Entries that show this folder to be an environment, a cache such as Cargo's, or another checkout."""
    markers = ["pyvenv.cfg", "conda-meta"] if folder else []
    if is_external(folder):
        markers.append("CACHEDIR.TAG")
    if "/." in f"/{folder}":  # Elsewhere it may be a submodule.
        markers.append(".git")
    return markers
