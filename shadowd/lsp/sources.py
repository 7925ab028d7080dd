"""Source files as a server is given them."""

import os
import stat
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.skip import SKIPPED_FOLDERS
from shadowd.files.text import decode, is_binary, with_newlines
from shadowd.files.walk import walk

MAX_SOURCE_BYTES = 2 * 1024 * 1024
MAX_LISTED_FILES = 250_000


def read_source(path: Path) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise Failure("it is not a regular file")
        data = file.read(MAX_SOURCE_BYTES + 1)
    if len(data) > MAX_SOURCE_BYTES:
        raise Failure(f"it is larger than {MAX_SOURCE_BYTES >> 20} MB")
    if is_binary(data):
        raise Failure("it is not text")
    return with_newlines(decode(data))


def source_or_none(path: Path) -> str | None:
    try:
        return read_source(path)
    except (OSError, Failure):
        return None


async def read_sources(paths: Sequence[Path]) -> dict[Path, str | None]:
    import anyio  # Not at the top, since workers import this module for `list_sources`.

    if not paths:
        return {}
    return await anyio.to_thread.run_sync(lambda: {path: source_or_none(path) for path in paths})


def list_sources(root: Path, ripgrep: Path | None, endings: tuple[str, ...]) -> set[str]:
    """The project's files whose names end in one of these ways. Runs in a worker."""
    files = walk(root, ripgrep, SKIPPED_FOLDERS, hidden_folders=False)
    return {file for file in islice(files, MAX_LISTED_FILES) if file.endswith(endings)}
