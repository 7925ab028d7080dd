"""The jobs database, which is the one truth about every job.

A job may be submitted to one daemon and approved through another: an MCP client starts its server with a
bare environment, which can lead to another socket. So daemons meet here, and keep no job in memory.
"""

import fcntl
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

from shadowd.config.folders import make_private
from shadowd.errors import Failure
from shadowd.jobs.models import Job, Page

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

FORMAT = 1  # `PRAGMA user_version`. A later release migrates each earlier one in `_prepare`.
MAX_OPEN_JOBS = 32  # For each project.
MAX_HISTORY = 1000
LOCK_WAIT_SECONDS = 10
POLL_SECONDS = 0.1  # Of the file's timestamp, which is all that another daemon's write gives us.
RECHECK_SECONDS = 2  # A daemon that dies writes nothing.

_SCHEMA = """
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        approval_id TEXT UNIQUE,
        project BLOB NOT NULL,
        owner TEXT NOT NULL,
        state TEXT NOT NULL,
        stop_wanted INTEGER NOT NULL DEFAULT 0,
        job TEXT NOT NULL
    )
"""
_OPEN = "state IN ('awaiting_approval', 'queued', 'running')"


class Store:
    def __init__(self, data: Path) -> None:
        self.folder = data / "jobs"
        self.path = self.folder / "jobs.sqlite"

    async def do(self, work: Callable[["Jobs", *Arguments], T], *arguments: *Arguments) -> T:
        """Calls a method of `Jobs` as one transaction, off the event loop."""
        return await anyio.to_thread.run_sync(self._transact, lambda jobs: work(jobs, *arguments))

    async def until(
        self, done: Callable[[T], object], work: Callable[["Jobs", *Arguments], T], *arguments: *Arguments
    ) -> T:
        """Does the work now and after every change, until its result is `done`."""
        while True:
            seen = self.path.stat().st_mtime_ns
            if done(result := await self.do(work, *arguments)):
                return result
            with anyio.move_on_after(RECHECK_SECONDS):
                while self.path.stat().st_mtime_ns == seen:
                    await anyio.sleep(POLL_SECONDS)

    @contextmanager
    def attending(self, job_id: str) -> Iterator[None]:
        """Holds the lock that tells every daemon that this job's own is still alive."""
        lock = make_private(self.folder) / f"{job_id}.lock"
        with open(os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)

    def _transact(self, work: Callable[["Jobs"], T]) -> T:
        make_private(self.folder)
        if not self.path.exists():
            self.path.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(self.path, LOCK_WAIT_SECONDS)) as database, database:
                database.execute("BEGIN IMMEDIATE")
                self._prepare(database)
                jobs = Jobs(database)
                jobs.end_unattended(self.folder)
                return work(jobs)
        except sqlite3.Error as error:
            raise Failure(f"{self.path}: {error}. `shadow doctor` names the remedy.", "io_error") from None

    def _prepare(self, database: sqlite3.Connection) -> None:
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise Failure(f"{self.path} was written by a newer Shadow. Upgrade to use it.", "io_error")
        if found == 0:
            database.execute(_SCHEMA)
            database.execute("CREATE INDEX jobs_by_state ON jobs (state)")
            database.execute(f"PRAGMA user_version = {FORMAT}")


class Jobs:
    """What can be done within a transaction. An `owner` of None means anybody's."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute

    def add(self, job: Job, project: Path, owner: str) -> None:
        key = os.fsencode(project)
        (waiting,) = self._execute(
            f"SELECT count(*) FROM jobs WHERE {_OPEN} AND project = ?", [key]
        ).fetchone()
        if waiting >= MAX_OPEN_JOBS:
            raise Failure(f"This project has {waiting} unfinished jobs. Decide or cancel some first.", "busy")
        added = self._execute(
            "INSERT INTO jobs (id, approval_id, project, owner, state, job) VALUES (?, ?, ?, ?, ?, ?)",
            [job.job_id, job.approval_id, key, owner, job.state, json.dumps(job.model_dump())],
        )
        self._execute(
            f"DELETE FROM jobs WHERE number <= ? - ? AND NOT {_OPEN}", [added.lastrowid, MAX_HISTORY]
        )

    def get(self, name: str, owner: str | None = None) -> Job:
        """By its id, or by that of its approval."""
        query = (
            "SELECT job FROM jobs WHERE (id = :name OR approval_id = :name) AND owner = ifnull(:owner, owner)"
        )
        row = self._execute(query, {"name": name, "owner": owner}).fetchone()
        if row is None:
            raise Failure(f"There is no job {name!r}. List the jobs to see their ids.", "not_found")
        return _job(row[0])

    def page(self, owner: str | None, after: int, limit: int) -> Page:
        query = "SELECT number, job FROM jobs WHERE owner = ifnull(?, owner) AND number < ? ORDER BY 1 DESC"
        rows = self._execute(query, [owner, after or float("inf")]).fetchmany(limit + 1)
        following = rows[limit - 1][0] if len(rows) > limit else None
        return Page(jobs=[_job(text) for _, text in rows[:limit]], next=following)

    def decide(self, name: str, owner: str | None, approved: bool) -> Job:
        job = self.get(name, owner)
        if job.state != "awaiting_approval":
            raise Failure(f"Job {job.job_id} is not awaiting approval: it is {job.state}.", "conflict")
        return self.save(job.moved_to("queued") if approved else job.abandoned("denied", "It was denied."))

    def cancel(self, name: str, owner: str | None) -> Job:
        """A running job ends only once its daemon has seen the request and ended its processes."""
        job = self.get(name, owner)
        if job.state == "running":
            self._execute("UPDATE jobs SET stop_wanted = 1 WHERE id = ?", [job.job_id])
        elif job.result is None:
            job = self.save(job.abandoned("cancelled", "It was cancelled."))
        return job

    def stop_wanted(self, job_id: str) -> bool:
        return bool(self._execute("SELECT 1 FROM jobs WHERE id = ? AND stop_wanted", [job_id]).fetchone())

    def start_if_next(self, job_id: str, project: Path) -> Job:
        """One job of a project runs at a time, the oldest approved one first."""
        first = self._execute(
            "SELECT id FROM jobs WHERE state IN ('queued', 'running') AND project = ? "
            "ORDER BY state = 'running' DESC, number",
            [os.fsencode(project)],
        ).fetchone()
        job = self.get(job_id)
        return self.save(job.moved_to("running")) if first == (job_id,) and job.waits else job

    def save(self, job: Job) -> Job:
        """The first ending of a job is its last."""
        update = f"UPDATE jobs SET state = ?, job = ? WHERE id = ? AND {_OPEN}"
        self._execute(update, [job.state, json.dumps(job.model_dump()), job.job_id])
        return job

    def end_unattended(self, locks: Path) -> None:
        for (job_id,) in self._execute(f"SELECT id FROM jobs WHERE {_OPEN}").fetchall():
            if not _is_held(lock := locks / f"{job_id}.lock"):
                self.save(self.get(job_id).abandoned("interrupted", "Its daemon ended before it did."))
                lock.unlink(missing_ok=True)


def _job(text: str) -> Job:
    return Job.model_validate(json.loads(text))  # pydantic's parser refuses an undecodable file name.


def _is_held(lock: Path) -> bool:
    try:
        with open(lock, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
