"""A job's life: it waits for its approval and its place in the queue, runs, and has its end recorded."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from shadowd.errors import Failure, explain
from shadowd.files.project import project_root
from shadowd.jobs.models import CommandResult, Job, JobState
from shadowd.jobs.store import Store
from shadowd.permissions.trust import require_trust
from shadowd.service import Caller
from shadowd.shell.launch import Finished, run_script

MAX_WAIT_SECONDS = 24 * 3600  # For the approval and the queue together.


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
    finished = await run_script(
        job.command,
        replace(caller, cwd=Path(job.cwd)),
        timeout=job.timeout,
        stop=lambda: store.until(lambda jobs: jobs.stop_wanted(job_id)),
    )
    state, error = _ending(job, finished)
    return job.ended(
        state, CommandResult(command=job.command, success=not error, error=error, **vars(finished))
    )


def _ending(job: Job, finished: Finished) -> tuple[JobState, str | None]:
    if finished.timed_out:
        return "failed", f"It was stopped at its timeout of {job.timeout} s."
    if finished.exit_code is None:
        return "cancelled", "It was cancelled."
    if finished.exit_code:
        return "failed", f"It exited with code {finished.exit_code}."
    return "succeeded", None
