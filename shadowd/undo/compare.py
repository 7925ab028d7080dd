"""How much a file differs from a kept version. This runs in a worker."""

from contextlib import suppress
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.diffs import LineDiff
from shadowd.files.regular import open_regular, read_up_to
from shadowd.files.text import decode, is_binary, with_newlines
from shadowd.undo.contents import Contents

MAX_COMPARED_BYTES = 32 << 20


def line_counts(contents: Contents, versions: dict[str, str]) -> dict[str, str]:
    """Lines added and removed since each path's version, for those that can be compared."""
    counts = {}
    for path, version in versions.items():
        with suppress(Failure, OSError), open_regular(Path(path)) as file:
            data = read_up_to(file, MAX_COMPARED_BYTES)
            if data is not None and not is_binary(data) and (then := contents.text(version)) is not None:
                now = contents.redactor.text(decode(data))
                counts[path] = LineDiff(with_newlines(then), with_newlines(now)).counts
    return counts
