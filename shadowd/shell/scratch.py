"""The files under a chat's `scratch/`: long results, and the logs of background tasks."""

import hashlib
import itertools
import os
import re
from pathlib import Path

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")


def result_path(folder: Path, call_id: str) -> Path:
    """A free path for a call's full result. Some endpoints use a call id more than once."""
    name = _file_name(call_id)
    names = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(2)))
    return next(path for each in names if not os.path.lexists(path := folder / "scratch" / f"{each}.txt"))


def task_path(folder: Path, task_id: str) -> Path:
    return folder / "scratch" / "tasks" / f"{_file_name(task_id)}.log"


def _file_name(given: str) -> str:
    if _PLAIN_NAME.fullmatch(given):
        return given
    return hashlib.sha256(given.encode(errors="surrogatepass")).hexdigest()[:24]
