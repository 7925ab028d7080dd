"""What a project has that its index does not hold, for an empty answer to admit. Runs in workers."""

import os
import sqlite3

from shadowd.files.ignore import Ignores
from shadowd.files.skip import is_skipped
from shadowd.files.walk import MAX_NAMED, passed_over
from shadowd.index.database import as_path, below
from shadowd.index.extract import MAX_FILE_BYTES
from shadowd.index.languages import language_of


def describe(db: sqlite3.Connection, root: str, within: str) -> str:
    """As in `ignored: logs/; too large or minified: app.min.js`, or "". Paths are relative to `root`."""
    if hidden := _hidden_part(root, within):
        return hidden
    place, prefix = os.path.join(root, within), within and f"{within}/"
    by_walk = passed_over(place, skip=is_skipped, prefix=prefix) if os.path.isdir(place) else ""
    condition, bounds = below(within)
    rows = db.execute(
        f"SELECT path, size FROM files WHERE role IS NULL AND {condition} ORDER BY path", bounds
    )
    unread = [as_path(path) for path, size in rows if size > MAX_FILE_BYTES or language_of(as_path(path))]
    named = ", ".join(unread[:MAX_NAMED]) + " and more" * (len(unread) > MAX_NAMED)
    return "; ".join(filter(None, (by_walk, named and f"too large or not plain source: {named}")))


def _hidden_part(root: str, within: str) -> str:
    """The first step on the way to `within` that the index does not take, with the reason."""
    folder = os.path.join(root, "")
    ignores = Ignores.above(folder)
    for name in filter(None, within.split("/")):
        ignores, path = ignores.entering(folder), folder + name
        is_folder = os.path.isdir(path)
        shown = os.path.relpath(path, root) + "/" * is_folder
        if ignores.hides(path, is_folder):
            return f"ignored: {shown}"
        if is_folder and is_skipped(path):
            return f"skipped: {shown}"
        folder = f"{path}/"
    return ""
