"""What Read, Write and Edit share: finding the file, choosing where the work runs, and making a change."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar, TypeVarTuple

import anyio
from pydantic import AfterValidator

from shadowd.errors import Failure, explain
from shadowd.files.swap import FileChanged, missing_folders
from shadowd.jsonbytes import well_formed
from shadowd.processes.workers import WorkerLost
from shadowd.store.entries import ChangeEndEntry, ChangeEntry, FileView
from shadowd.tools.base import Preview, Result, ToolContext
from shadowd.tools.file_work.changing import ChangedSinceSeen, Plan, Wanted, commit, plan
from shadowd.tools.file_work.job import Job, NeedsWorker
from shadowd.undo.contents import Contents

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def _writable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"holds {text[error.start]!a}, half of a character. Send the whole one") from None
    return text


NewText = Annotated[str, AfterValidator(_writable)]


def job_for(file_path: str, context: ToolContext) -> Job:
    given = context.path_of(file_path)
    path = Path(os.path.realpath(_with_undecodable_names(given)))
    contents = Contents(context.folder, context.redactor)
    name = str(given).removeprefix(f"{context.caller.cwd}/")
    return Job(path, name, context.versions.files.get(str(path)), contents, context.cap)


def _with_undecodable_names(path: Path) -> Path:
    """A model is shown U+FFFD for a name's invalid bytes. This finds the one name that looks so."""
    if "\ufffd" not in str(path) or os.path.lexists(path):
        return path
    folder = _with_undecodable_names(path.parent)
    with suppress(OSError, ValueError):
        (name,) = (name for name in os.listdir(folder) if well_formed(name) == path.name)
        return folder / name
    return folder / path.name


async def work(
    context: ToolContext, function: Callable[[Job, *Arguments], T], job: Job, *rest: *Arguments
) -> T:
    """Runs on the spot, which is quickest, unless the work finds that it needs a worker."""
    try:
        return function(job, *rest)
    except NeedsWorker:
        return await context.caller.runtime.workers.run(function, replace(job, inline=False), *rest)


async def preview_change(file_path: str, wanted: Wanted, context: ToolContext, with_diff: bool) -> Preview:
    job = job_for(file_path, context)
    if not with_diff:
        return Preview(job.path)
    try:
        return Preview(job.path, diff=(await work(context, plan, job, wanted, True, False)).diff)
    except (Failure, OSError) as error:
        return Preview(job.path, error=explain(error))


async def make_change(file_path: str, wanted: Wanted, context: ToolContext) -> Result:
    job = job_for(file_path, context)
    try:
        try:
            return await _attempt(job, wanted, context)
        except FileChanged:  # Planning again finds the other change, and shows it.
            return await _attempt(job, wanted, context)
    except ChangedSinceSeen as failure:
        return Result(str(failure), is_error=True, seen=(failure.view,) if failure.view else ())
    except OSError as error:
        raise Failure(f"{job.name} was not changed. {explain(error)}. Fix that, or tell the user.") from None


async def _attempt(job: Job, wanted: Wanted, context: ToolContext) -> Result:
    approved = context.approved or Preview(job.path)
    if approved.path != job.path:
        raise Failure(f"Nothing was written: {job.name} no longer leads to the approved file. Try again.")
    previewed = approved.diff is not None or approved.error is not None
    planned = await work(context, plan, job, wanted, previewed, True)
    if planned.diff != approved.diff:
        raise Failure(f"Nothing was written: the change to {job.name} is no longer as approved. Try again.")
    remarks = await _observed_write(job, planned, context) if planned.after != planned.before else ""
    view = FileView(path=str(job.path), version=planned.after, whole=planned.whole, wrote=True)
    return Result(f"{planned.report}\n\n{remarks.strip()}" if remarks else planned.report, seen=(view,))


async def _observed_write(job: Job, planned: Plan, context: ToolContext) -> str:
    written = False

    async def write() -> None:
        nonlocal written
        await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):
            await _journalled_write(job, planned, context)
            written = True

    try:
        if context.observer is not None:
            return await context.observer.around_edit(job.path, write)
        await write()
    except anyio.get_cancelled_exc_class():
        if not written:  # Otherwise the model must learn that the file changed. Only the check is given up.
            raise
    return ""


async def _journalled_write(job: Job, planned: Plan, context: ToolContext) -> None:
    folders = [str(folder) for folder in missing_folders(job.path)] if planned.before is None else []
    context.journal(ChangeEntry(str(job.path), planned.before, planned.after, tuple(folders)))
    arguments = job, planned.before, planned.after, context.caller.client.umask
    try:
        if planned.heavy:
            await context.caller.runtime.workers.run(commit, *arguments)
        else:
            await anyio.to_thread.run_sync(commit, *arguments)  # It mostly waits for the disk.
    except WorkerLost:
        raise  # As after any crash, only the file can tell whether it was written.
    except (Failure, OSError):
        _log_end(context, written=False)
        raise
    _log_end(context, written=True)


def _log_end(context: ToolContext, *, written: bool) -> None:
    with suppress(OSError):  # Without this entry, undo looks at the file instead.
        context.journal(ChangeEndEntry(written))
