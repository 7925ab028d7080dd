"""What the sandbox adds to a shell step, from the end of one reply to the next request.

Usage, from the repository's root: python -m benchmarks.sandbox
"""

import asyncio
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.rig import running
from tests.support.model_replies import Reply, call, events_of

ROUNDS, STEPS = 10, 30
FOLDERS, FILES = 100, 20
COMMANDS = ("echo {}", "git status --short; echo {}")


async def steps(rig, chat: str, mode: str, command: str, first: int) -> list[float]:
    asked, replied = [], []

    async def reply(number: int):
        asked.append(time.perf_counter())
        step = call("Bash", command=command.format(number)) | {"id": f"call{number}"}
        *events, last = events_of(Reply(step))
        for event in events:
            yield event
        replied.append(time.perf_counter())
        yield last

    script = list(map(reply, range(first, first + STEPS)))
    await rig.turn(chat, script, system=[], permissions={"mode": mode})
    return [(end - start) * 1000 for start, end in zip(replied, asked[1:], strict=False)]


async def measure() -> None:
    async with running() as rig:
        for folder in (rig.project / f"folder{number}" for number in range(FOLDERS)):
            folder.mkdir()
            for number in range(FILES):
                (folder / f"{number}.txt").touch()
        subprocess.run("git init -q && git add . && echo A=b > .env", shell=True, cwd=rig.project, check=True)
        said = await rig.call("shell.exec", cwd=str(rig.project), command="echo $SHADOW_SANDBOX")
        print(said["data"]["stdout"].strip())
        for number, command in enumerate(COMMANDS):
            times = defaultdict(list)
            for turn in range(ROUNDS):  # In turns, so that a change in the machine's load meets both.
                for mode in ("full", "auto"):
                    times[mode] += await steps(rig, f"{mode}{number}", mode, command, turn * STEPS)
            plain, confined = median(times["full"]), median(times["auto"])
            print(
                f"  {command:28} plain {plain:.2f} ms, sandboxed {confined:.2f} ms: {confined / plain:.2f}x;"
                f" the chat's first {times['auto'][0]:.0f} ms"
            )


async def main() -> None:
    await measure()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bwrap").symlink_to("/bin/false")
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
        await measure()


if __name__ == "__main__":
    asyncio.run(main())
