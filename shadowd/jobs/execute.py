"""A job's life: it waits for its approval and its place in the queue, runs, and has its end recorded."""

import codecs
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from shadowd.errors import Failure, explain
from shadowd.files.project import find_program, project_root
from shadowd.jobs.models import CommandResult, Job, JobState
from shadowd.jobs.store import Store
from shadowd.permissions.trust import require_trust
from shadowd.processes.pipes import Pipe
from shadowd.service import Caller

KEPT_CHARS = 32 * 1024  # Of each end of each output.
STOP_GRACE_SECONDS = 1
MAX_WAIT_SECONDS = 24 * 3600  # For the approval and the queue together.


class _Output:
    """Both ends of stdout or stderr."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.omitted = 0
        self._head = self._tail = ""

    async def follow(self, pipe: Pipe, caller: Caller) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for chunk in pipe:
            await self._add(decoder.decode(chunk), caller)
        await self._add(decoder.decode(b"", final=True), caller)

    async def _add(self, text: str, caller: Caller) -> None:
        room = KEPT_CHARS - len(self._head)
        self._head += text[:room]
        tail = self._tail + text[room:]
        self._tail = tail[-KEPT_CHARS:]
        self.omitted += len(tail) - len(self._tail)
        if text:
            await caller.progress(text, stream=self.name)

    def __str__(self) -> str:
        gap = f"\n[… {self.omitted} characters omitted]\n" if self.omitted else ""
        return self._head + gap + self._tail


async def attend(job: Job, caller: Caller, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> Job:
    """Records a new job and sees it through to its end."""
    store, project = Store(caller.runtime.folders.data), project_root(caller.cwd)
    with store.attending(job.job_id):
        async with store.transaction() as jobs:
            await jobs.add(job, project, caller.client.id)
        ended = job.abandoned("cancelled", "Its connection ended.")
        try:
            task_status.started()
            ended = await _wait_and_execute(job, caller, project, store)
        except Exception as error:
            ended = job.abandoned("failed", explain(error))
        finally:
            # If this cannot be written, letting go of the lock marks the job as interrupted.
            with suppress(Failure, OSError):
                async with store.transaction() as jobs:
                    await jobs.save(ended)
    return ended


async def _wait_and_execute(job: Job, caller: Caller, project: Path, store: Store) -> Job:
    job_id, submitted = job.job_id, job.approval_id is not None
    async with store.transaction() as jobs:
        job = await jobs.start_if_next(job_id, project)
    if job.state == "queued":
        await caller.progress("Waiting for another job of this project; `shadow jobs` shows it.")
    if job.waits:
        with anyio.move_on_after(MAX_WAIT_SECONDS):
            job = await store.until(
                lambda jobs: jobs.start_if_next(job_id, project), lambda now: not now.waits
            )
    if job.waits:
        return job.abandoned("cancelled", f"It waited for more than {MAX_WAIT_SECONDS // 3600} hours.")
    if job.result:
        return job
    if submitted:
        require_trust(caller, project)  # It may have been revoked meanwhile.
    return await _execute(job, caller, project, store)


async def _execute(job: Job, caller: Caller, project: Path, store: Store) -> Job:
    """The ended job. Every process that it started is gone by then."""
    env = caller.client.env
    argv = [find_program("bash", env, project) or "/bin/sh", "-c", "--", job.command]
    stdout, stderr = _Output("stdout"), _Output("stderr")
    start = caller.runtime.processes.start(argv, cwd=Path(job.cwd), env=env, umask=caller.client.umask)
    async with await start as child, anyio.create_task_group() as readers:
        readers.start_soon(stdout.follow, child.stdout, caller)
        readers.start_soon(stderr.follow, child.stderr, caller)
        with anyio.move_on_after(job.timeout) as limit:
            await _first_of(child.wait, lambda: store.until(lambda jobs: jobs.stop_wanted(job.job_id)))
        code = child.exit_code
        await child.stop(STOP_GRACE_SECONDS)  # Even after an exit: a straggler would hold the pipes open.
    timed_out = code is None and limit.cancelled_caught
    state: JobState
    error: str | None
    if timed_out:
        state, error = "failed", f"It was stopped at its timeout of {job.timeout} s."
    elif code is None:
        state, error = "cancelled", "It was cancelled."
    else:
        state, error = ("failed", f"It exited with code {code}.") if code else ("succeeded", None)
    result = CommandResult(
        command=job.command,
        stdout=str(stdout),
        stderr=str(stderr),
        exit_code=code,
        timed_out=timed_out,
        truncated=bool(stdout.omitted or stderr.omitted),
        success=code == 0,
        error=error,
    )
    return job.ended(state, result)


async def _first_of(*waits: Callable[[], Awaitable[object]]) -> None:
    async def finish(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        race.cancel_scope.cancel()

    async with anyio.create_task_group() as race:
        for wait in waits:
            race.start_soon(finish, wait)
