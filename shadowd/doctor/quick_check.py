"""SQLite's own check of a database. It reads the whole file, so it runs in a worker."""

import sqlite3
from contextlib import closing
from pathlib import Path


def damage_in(path: Path) -> str | None:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        # A database that is in use, or that a crash left for its next writer to roll back, is not damaged.
        healthy = error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_READONLY"))
        return None if healthy else str(error)
    return None if verdict == "ok" else "damaged: " + " ".join(verdict.split())
