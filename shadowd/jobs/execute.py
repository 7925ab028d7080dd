"""Runs a job's command, and keeps both ends of its output."""

import codecs
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from shadowd.files.project import find_program
from shadowd.jobs.models import Job, Outcome, State
from shadowd.processes.pipes import Pipe
from shadowd.service import Caller

KEPT_CHARS = 32 * 1024  # Of each end of each output.
STOP_GRACE_SECONDS = 1


class _Output:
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


async def execute(
    job: Job, caller: Caller, project: Path, stop_wanted: Callable[[], Awaitable[object]]
) -> Job:
    """The ended job. Every process that it started is gone by then."""
    env = caller.client.env
    argv = [find_program("bash", env, project) or "/bin/sh", "-c", "--", job.command]
    stdout, stderr = _Output("stdout"), _Output("stderr")
    start = caller.runtime.processes.start(argv, cwd=Path(job.cwd), env=env, umask=caller.client.umask)
    async with await start as child, anyio.create_task_group() as readers:
        readers.start_soon(stdout.follow, child.stdout, caller)
        readers.start_soon(stderr.follow, child.stderr, caller)
        with anyio.move_on_after(job.timeout) as limit:
            await _first_of(child.wait, stop_wanted)
        code = child.exit_code
        await child.stop(STOP_GRACE_SECONDS)  # Even after an exit: a straggler would hold the pipes open.
    timed_out = code is None and limit.cancelled_caught
    state: State
    error: str | None
    if timed_out:
        state, error = "failed", f"It was stopped at its timeout of {job.timeout} s."
    elif code is None:
        state, error = "cancelled", "It was cancelled."
    else:
        state, error = ("failed", f"It exited with code {code}.") if code else ("succeeded", None)
    outcome = Outcome(
        command=job.command,
        stdout=str(stdout),
        stderr=str(stderr),
        exit_code=code,
        timed_out=timed_out,
        truncated=bool(stdout.omitted or stderr.omitted),
        success=code == 0,
        error=error,
    )
    return job.ended(state, outcome)


async def _first_of(*waits: Callable[[], Awaitable[object]]) -> None:
    async def finish(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        race.cancel_scope.cancel()

    async with anyio.create_task_group() as race:
        for wait in waits:
            race.start_soon(finish, wait)
