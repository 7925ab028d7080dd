"""Which version a file is at now."""

import hashlib
import os
import stat
import time
from functools import lru_cache
from pathlib import Path

from shadowd.files.regular import open_regular
from shadowd.undo.contents import MAX_HASHED_BYTES, stamp_of

MAX_REMEMBERED_HASHES = 4096
COARSEST_CLOCK_SECONDS = 2  # Within one tick, a file can change again and keep its stamp.


def current_version(path: Path) -> str | None:
    """None if nothing is there. Costs one `stat` for a file that has not changed since the last call."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_HASHED_BYTES:
        return stamp_of(status)
    return _remembered_hash(path, stamp_of(status)) if is_settled(status) else _hash(path)


def is_settled(status: os.stat_result) -> bool:
    """Whether any further change would also change the file's stamp."""
    return time.time() - status.st_ctime > COARSEST_CLOCK_SECONDS


@lru_cache(MAX_REMEMBERED_HASHES)
def _remembered_hash(path: Path, stamp: str) -> str:
    return _hash(path)


def _hash(path: Path) -> str:
    with open_regular(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
