"""`shadow index`: builds a project's index now, confines it to a folder, or deletes it."""

import anyio

from shadowd.errors import Failure, explain
from shadowd.index.database import DiskFull
from shadowd.index.index import MAKE_ROOM, Index, IndexState
from shadowd.service import Caller, Service
from shadowd.validation import OsText, Schema
from shadowd.workspace.paths import project_path
from shadowd.workspace.registry import index_for
from shadowd.workspace.services.answers import Answer, notes, with_note

WORK_SECONDS = 90
PROGRESS_SECONDS = 0.25


class IndexArguments(Schema):
    """What to do with the index."""

    focus: OsText | None = None  # The project's root lifts a focus.
    clear: bool = False


class IndexResult(Answer):
    """How far the index has got."""

    files_found: int
    files_indexed: int
    size_bytes: int
    focus: OsText | None = None
    skipped: list[OsText]

    @classmethod
    def of(cls, state: IndexState) -> "IndexResult":
        changed = {"skipped": list(state.skipped), "note": notes(state.note, state.advice)}
        return cls.model_validate(state._asdict() | changed)


async def _index(arguments: IndexArguments, caller: Caller) -> IndexResult:
    index = await index_for(caller)
    focus = None if arguments.focus is None else project_path(index.root, caller.cwd, arguments.focus)
    if focus and not (index.root / focus).is_dir():
        raise Failure(f"{arguments.focus} is a file. The focus must be a folder.", "bad_request")
    if arguments.clear or focus not in (None, index.tree.focus):
        await index.reset(focus or "")
        if focus is None:
            return IndexResult.of(index.state())
    index.retry_now()
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_report_progress, index, caller)
            with anyio.move_on_after(WORK_SECONDS):
                await index.build()
            tasks.cancel_scope.cancel()
    except* DiskFull as full:
        raise Failure(f"{explain(full)} {MAKE_ROOM}", "io_error") from None
    return IndexResult.of(index.state())


async def _report_progress(index: Index, caller: Caller) -> None:
    while True:
        state = index.state()
        done, total = state.files_indexed, state.files_found
        message = f"Indexed {done:,} of {total:,} files" if total else "Looking for files"
        await caller.progress(message, done=done, total=total)
        await anyio.sleep(PROGRESS_SECONDS)


def render_index(result: IndexResult) -> str:
    summary = (
        f"{result.files_indexed:,} of {result.files_found:,} files indexed, {result.size_bytes / 1e6:.1f} MB."
    )
    return with_note([summary] if result.size_bytes else [], "", result)


INDEX = Service(
    method="code.index",
    description="Build the project's index for up to 90 s, confine it to a folder, or delete it.",
    arguments=IndexArguments,
    result=IndexResult,
    run=_index,
    render=render_index,
)
