"""Runs one stdio program under a keeper, for a client that has no keepers of its own.

`SHADOW_TETHER` holds `{argv, cwd, env}` as JSON. Input and output are relayed. Once the input closes, as it
does however the client ends, so does the program's whole tree. The end of its stderr is passed on last.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from shadowd.errors import Failure, explain
from shadowd.processes.children import Child, Processes
from shadowd.processes.pipes import Pipe

GRACE_SECONDS = 0.5  # After its input ends, and again after TERM.
KEPT_STDERR_BYTES = 2000


async def _relay(source: Pipe, target: Pipe) -> None:
    with suppress(anyio.BrokenResourceError):
        async for chunk in source:
            await target.send(chunk)


async def _feed(child: Child) -> None:
    await _relay(Pipe(0), child.stdin)
    child.stdin.close()
    with anyio.move_on_after(GRACE_SECONDS):
        await child.wait()
    await child.stop(GRACE_SECONDS)


async def _pass_on_stderr_tail(child: Child) -> None:
    kept = b""
    async for chunk in child.stderr:
        kept = (kept + chunk)[-KEPT_STDERR_BYTES:]
    sys.stderr.buffer.write(kept)
    sys.stderr.flush()


async def _run(argv: list[str], cwd: str, env: dict[str, str]) -> int:
    async with (
        Processes() as processes,
        await processes.start(argv, cwd=Path(cwd), env=env, umask=os.umask(0o077), stdin=True) as child,
        anyio.create_task_group() as outputs,
    ):
        outputs.start_soon(_relay, child.stdout, Pipe(1))
        outputs.start_soon(_pass_on_stderr_tail, child)
        async with anyio.create_task_group() as feeding:
            feeding.start_soon(_feed, child)
            await child.wait()
            feeding.cancel_scope.cancel()
        await child.kill()
    return await child.wait()


def main() -> int | str:
    order = json.loads(os.environ.pop("SHADOW_TETHER"))
    try:
        return anyio.run(_run, order["argv"], order["cwd"], order["env"])
    except (OSError, Failure) as error:
        return explain(error)


if __name__ == "__main__":
    sys.exit(main())
