"""A job's life, from its submission through approval and the queue to its recorded end."""

import os
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from shadowd.errors import Failure, explain
from shadowd.files.project import project_root
from shadowd.jobs.detect import detect_command
from shadowd.jobs.execute import execute
from shadowd.jobs.models import Job, Outcome, Page, exactly
from shadowd.jobs.store import Jobs, Store
from shadowd.permissions.trust import require_trust
from shadowd.service import Caller, no_progress

MAX_WAIT_SECONDS = 24 * 3600  # For the approval and the queue together.
MAX_CANCEL_SECONDS = 10
LISTED_OUTPUT_CHARS = 1000


async def run(caller: Caller, command: str | None, timeout: int) -> Outcome:
    """For a command that the user typed, which needs no approval."""
    job = await _draft(caller, command, timeout)
    await caller.progress(f"Running {exactly(job.command)} in {exactly(job.cwd)}", job_id=job.job_id)
    job = await _attend(job, caller)
    assert job.result
    return job.result.command


async def submit(caller: Caller, command: str | None, timeout: int) -> Job:
    """Returns once the job is recorded. It lives for as long as the caller's connection does."""
    require_trust(caller, project_root(caller.cwd))
    draft = await _draft(caller, command, timeout)
    job = draft.model_copy(update={"state": "awaiting_approval", "approval_id": secrets.token_hex(4)})
    await caller.client.tasks.start(_attend, job, replace(caller, progress=no_progress))
    return job


async def get(caller: Caller, name: str, mine: bool, cancel: bool) -> Job:
    store = _store(caller)
    job = await store.do(Jobs.cancel if cancel else Jobs.get, name, caller.client.id if mine else None)
    if cancel:
        with anyio.move_on_after(MAX_CANCEL_SECONDS):
            job = await store.until(lambda now: now.result, Jobs.get, job.job_id, None)
    return job


async def decide(caller: Caller, name: str, mine: bool, approved: bool) -> Job:
    return await _store(caller).do(Jobs.decide, name, caller.client.id if mine else None, approved)


async def page(caller: Caller, mine: bool, after: int, limit: int) -> Page:
    whole = await _store(caller).do(Jobs.page, caller.client.id if mine else None, after, limit)
    return Page(jobs=[_abridged(job) for job in whole.jobs], next=whole.next)


async def _draft(caller: Caller, command: str | None, timeout: int) -> Job:
    timeout = min(timeout, caller.runtime.settings().tool_timeout_seconds)
    folder = caller.cwd
    if command is None:
        command, folder = await detect_command(caller, project_root(caller.cwd))
    return Job(
        job_id=secrets.token_hex(4),
        state="queued",
        command=command,
        cwd=os.path.realpath(folder),
        timeout=timeout,
        created_at=int(time.time() * 1000),
    )


async def _attend(job: Job, caller: Caller, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> Job:
    store, project = _store(caller), project_root(caller.cwd)
    with store.attending(job.job_id):
        await store.do(Jobs.add, job, project, caller.client.id)
        ended = job.abandoned("cancelled", "Its connection ended.")
        try:
            task_status.started()
            ended = await _wait_and_execute(job, caller, project)
        except Exception as error:
            ended = job.abandoned("failed", explain(error))
        finally:
            # If this cannot be written, letting go of the lock marks the job as interrupted.
            with anyio.CancelScope(shield=True), suppress(Failure, OSError):
                await store.do(Jobs.save, ended)
    return ended


async def _wait_and_execute(job: Job, caller: Caller, project: Path) -> Job:
    store, needs_approval = _store(caller), job.approval_id is not None
    job = await store.do(Jobs.start_if_next, job.job_id, project)
    if job.state == "queued":
        await caller.progress("Waiting for another job of this project; `shadow jobs` shows it.")
    with anyio.move_on_after(MAX_WAIT_SECONDS):
        job = await store.until(lambda now: not now.waits, Jobs.start_if_next, job.job_id, project)
    if job.waits:
        return job.abandoned("cancelled", f"It waited for more than {MAX_WAIT_SECONDS // 3600} hours.")
    if job.result:
        return job
    if needs_approval:
        require_trust(caller, project)  # It may have been revoked meanwhile.
    return await execute(job, caller, project, lambda: store.until(bool, Jobs.stop_wanted, job.job_id))


def _abridged(job: Job) -> Job:
    if job.result is None:
        return job
    outcome = job.result.command
    outputs = {"stdout": outcome.stdout, "stderr": outcome.stderr}
    cut = {name: text[-LISTED_OUTPUT_CHARS:] for name, text in outputs.items() if text[LISTED_OUTPUT_CHARS:]}
    return job.ended(job.state, outcome.model_copy(update=cut | {"truncated": True})) if cut else job


def _store(caller: Caller) -> Store:
    return Store(caller.runtime.folders.data)
