"""Changing a small file that its user also edits by hand. It blocks, so it runs in a worker."""

import fcntl
import os
import time
from collections.abc import Callable
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.atomic import Draft
from shadowd.files.document import Document
from shadowd.files.reader import read_under

LOCK_WAIT_SECONDS = 5
LOCK_RETRY_SECONDS = 0.02
MAX_FILE_BYTES = 1024 * 1024


def rewrite(path: Path, folder: int, change: Callable[[Document], Document], new_mode: int) -> None:
    """Replaces or creates `path`, whose open folder stays locked against other Shadows until it is closed."""
    _lock(folder, path)
    old, status = _read(folder, path)
    new = change(Document(old)).data
    if new == old:
        return
    if status and not status.st_mode & 0o222:
        raise Failure(f"{path} is read-only. Make it writable and try again.")
    with Draft(path) as draft:
        draft.write(new)
        if status:
            draft.copy_metadata(status)
        else:
            os.fchmod(draft.fd, new_mode)
        os.fsync(draft.fd)
        if _read(folder, path)[0] != old:  # An editor knows nothing of the lock.
            raise Failure(f"{path} changed meanwhile, so nothing was written. Try again.", "conflict")
        draft.replace()


def _lock(folder: int, path: Path) -> None:
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise Failure(f"Another process is writing {path}. Try again.", "busy") from None
            time.sleep(LOCK_RETRY_SECONDS)


def _read(folder: int, path: Path) -> tuple[bytes, os.stat_result | None]:
    try:
        data, status = read_under(path.parent, Path(path.name), MAX_FILE_BYTES)
    except FileNotFoundError:
        return b"", None
    if status.st_size > MAX_FILE_BYTES:
        raise Failure(f"{path} is too large, so nothing was written. Shorten it and try again.")
    return data, status
