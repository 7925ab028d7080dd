"""The one place where the command of a user or a model starts: Bash, test jobs and hooks all come here."""

import errno
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import anyio
from anyio.streams.text import TextReceiveStream

from shadowd.errors import Failure
from shadowd.files.project import find_program, project_root
from shadowd.processes.children import Child
from shadowd.processes.pipes import Pipe
from shadowd.processes.platform import OPEN_FILES
from shadowd.service import Caller
from shadowd.shell.output import Excerpt

KEPT_CHARS = 32 * 1024  # Of each end of each output.
STOP_GRACE_SECONDS = 1


@dataclass(frozen=True)
class Finished:
    """How a script ended, and both ends of what it printed."""

    exit_code: int | None  # None if it was stopped.
    timed_out: bool
    stdout: str
    stderr: str
    truncated: bool


async def start_script(
    script: str,
    caller: Caller,
    *,
    env: Mapping[str, str] = {},
    stdin: bool = False,
    merge_output: bool = False,
) -> Child:
    """Starts a shell in the caller's folder, with `env` laid over its client's environment."""
    client, shell = caller.client, _shell(caller)
    env = {**client.env, **env, "PWD": str(caller.cwd)}
    if shell.endswith("bash"):  # In the shell's arguments, `pgrep -f NAME` would find the script itself.
        env["SHADOW_SCRIPT"], script = script, 'export -n SHADOW_SCRIPT; eval -- "$SHADOW_SCRIPT"'
    try:
        return await caller.runtime.processes.start(
            [shell, "-c", "--", script],
            cwd=caller.cwd,
            env=env,
            umask=client.umask,
            open_files=client.open_files or OPEN_FILES,
            stdin=stdin,
            merge_output=merge_output,
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise Failure("The command is too long. Write it to a file, and run that.") from None
        raise


async def run_script(
    script: str,
    caller: Caller,
    *,
    timeout: float,
    env: Mapping[str, str] = {},
    stdin: bytes = b"",
    stop: Callable[[], Awaitable[object]] = anyio.sleep_forever,
) -> Finished:
    """Runs until the shell exits, the time is up or `stop` returns. All its processes are gone by then.

    Output goes to the caller's `progress` as it comes.
    """
    stdout, stderr = Excerpt(KEPT_CHARS), Excerpt(KEPT_CHARS)
    child = await start_script(script, caller, env=env, stdin=bool(stdin))
    async with child, anyio.create_task_group() as pipes:
        if stdin:
            pipes.start_soon(_send, child.stdin, stdin)
        pipes.start_soon(_collect, child.stdout, stdout, caller, "stdout")
        pipes.start_soon(_collect, child.stderr, stderr, caller, "stderr")
        with anyio.move_on_after(timeout) as limit:
            await first_of(child.wait, stop)
        code = child.exit_code
        await child.stop(STOP_GRACE_SECONDS)  # Even after an exit: a straggler would hold the pipes open.
    truncated = max(stdout.size, stderr.size) > 2 * KEPT_CHARS
    return Finished(code, code is None and limit.cancelled_caught, stdout.ends(), stderr.ends(), truncated)


async def first_of(*waits: Callable[[], Awaitable[object]]) -> None:
    """Returns as soon as one of them does, and cancels the others."""

    async def finish(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        race.cancel_scope.cancel()

    async with anyio.create_task_group() as race:
        for wait in waits:
            race.start_soon(finish, wait)


def _shell(caller: Caller) -> str:
    if os.access("/bin/bash", os.X_OK):
        return "/bin/bash"
    return str(find_program("bash", caller.client.env, project_root(caller.cwd)) or "/bin/sh")


async def _send(pipe: Pipe, data: bytes) -> None:
    with suppress(anyio.BrokenResourceError):  # It need not read its input.
        await pipe.send(data)
    pipe.close()


async def _collect(pipe: Pipe, kept: Excerpt, caller: Caller, stream: str) -> None:
    async for text in TextReceiveStream(pipe, errors="replace"):
        kept.add(text)
        await caller.progress(text, stream=stream)
