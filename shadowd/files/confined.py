"""Opens what lies under a project without following a symlink or waiting on a FIFO."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

_CAREFULLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@contextmanager
def open_folder(root: Path, relative: PurePath, *, create_mode: int | None = None) -> Iterator[int]:
    """A descriptor of the folder, reached one component at a time so that none can be swapped for a link."""
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in relative.parts:
            if create_mode is not None:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                    os.chmod(name, create_mode, dir_fd=folder)  # The daemon's umask is not the user's.
            parent, folder = folder, os.open(name, _CAREFULLY | os.O_DIRECTORY, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def read_in(folder: int, name: str, max_bytes: int) -> tuple[bytes, os.stat_result]:
    """The start of a regular file, and its status."""
    # Merely opening a device can act on it, so look before opening as well as after.
    _require_regular(os.stat(name, dir_fd=folder, follow_symlinks=False), name)
    with open(os.open(name, _CAREFULLY, dir_fd=folder), "rb") as file:
        status = os.fstat(file.fileno())
        _require_regular(status, name)
        return file.read(max_bytes), status


def read_under(root: Path, relative: PurePath, max_bytes: int) -> tuple[bytes, os.stat_result]:
    with open_folder(root, relative.parent) as folder:
        return read_in(folder, relative.name, max_bytes)


def _require_regular(status: os.stat_result, name: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", name)
