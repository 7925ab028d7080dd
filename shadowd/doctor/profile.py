"""Checks of Shadow's own folders and the databases in them."""

import os
import shlex
import sqlite3
import stat
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path

from shadowd.doctor.report import Check
from shadowd.jobs.store import Store
from shadowd.processes.workers import WorkerLost
from shadowd.service import Caller

MAX_DATABASES = 32  # The most recently written. Each project has an index of its own.
QUICK_CHECK_SECONDS = 20


async def check_profile(caller: Caller) -> AsyncIterator[Check]:
    folders = caller.runtime.folders
    private = [folders.chats, folders.cache, folders.data]
    # The configuration holds no secret, unless its folder is a profile and so holds all the rest.
    public = [folders.config_file]
    (private if folders.chats.parent == folders.config else public).insert(0, folders.config)
    found = [_foreign(folder) or _unusable(folder) or _exposed(folder, 0o077) for folder in private]
    found += [_exposed(path, 0o022) for path in public]
    problems = {problem.detail: problem for problem in found if problem}  # Folders may share a bad parent.
    for problem in problems.values():
        yield problem
    if not problems:
        yield Check.of("profile", "pass", f"{folders.chats} and the other folders are private")


def _foreign(folder: Path) -> Check | None:
    if not os.path.exists(folder) or (owner := folder.stat().st_uid) == os.geteuid():
        return None
    fix = f"Run `{'sudo ' if os.geteuid() else ''}chown -R {os.geteuid()} {shlex.quote(str(folder))}`."
    return Check.of("profile", "fail", f"{folder} belongs to user {owner}", fix)


def _unusable(folder: Path) -> Check | None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
        return None
    fix = "Make it one, or keep Shadow's files elsewhere with --profile DIR."
    return Check.of("profile", "fail", f"{nearest} is not a folder that you can write", fix)


def _exposed(path: Path, forbidden: int) -> Check | None:
    if not os.path.exists(path) or not (mode := stat.S_IMODE(path.stat().st_mode)) & forbidden:
        return None
    return Check.of(
        "profile",
        "fail" if mode & stat.S_IWOTH else "warn",
        f"others can {'write' if mode & 0o022 else 'read'} {path} (mode {mode:03o})",
        f"Run `chmod go-rwx {shlex.quote(str(path))}`.",
    )


async def check_databases(caller: Caller) -> AsyncIterator[Check]:
    folders = caller.runtime.folders
    history = Store(folders.data).path
    indexes = sorted(folders.index.rglob("*.sqlite"), key=os.path.getmtime, reverse=True)
    found = [path for path in (history, *folders.code_intel.glob("*.sqlite"), *indexes) if path.is_file()]
    sound = 0
    for path in found[:MAX_DATABASES]:
        try:
            damage = await caller.runtime.workers.run(_damage_in, path, timeout=QUICK_CHECK_SECONDS)
        except WorkerLost as error:
            yield Check.of("database", "warn", f"{path} was not checked: {error}")
            continue
        if damage:
            yield Check.of("database", "fail", f"{path}: {damage}", _fix(path, history))
        else:
            sound += 1
    if not found:
        yield Check.of("database", "skipped", "there is none yet")
    elif sound == len(found[:MAX_DATABASES]):
        yield Check.of("database", "pass", f"{sound} passed SQLite's quick_check")


def _damage_in(path: Path) -> str | None:
    """SQLite's own check. It reads the whole file, so it runs in a worker."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        # A database that is in use, or that a crash left for its next writer to roll back, is not damaged.
        healthy = error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_READONLY"))
        return None if healthy else str(error)
    return None if verdict == "ok" else "damaged: " + " ".join(verdict.split())


def _fix(path: Path, history: Path) -> str:
    if path == history:
        return f"Run `{shlex.join(['mv', str(path), f'{path}.damaged'])}`. The history of jobs starts afresh."
    files = [f"{path}{ending}" for ending in ("", "-wal", "-shm")]
    return f"Run `{shlex.join(['rm', '-f', *files])}`. It is built again when next needed."
