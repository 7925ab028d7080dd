"""What language servers add to a Read or Bash step, from the end of one reply to the next request.

Usage, from the repository's root: python -m benchmarks.read_steps
"""

import asyncio
import os
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks.rig import running
from tests.support.language_servers import server_path
from tests.support.model_replies import Reply, call, events_of

STEPS = 40
THINKING_SECONDS = (0, 0.15)
SOURCE = "".join(f"def scaled{n}(value: int) -> int:\n    return value * {n}\n\n\n" for n in range(25))
CASES = {
    "Read, no language": ".txt",
    "Read, server missing": ".go",
    "Read, server present": ".py",
    "Bash": "",
}


def clocks(rig) -> tuple[float, float]:
    """The time, and the processor time of the daemon's event loop, in milliseconds."""
    return time.perf_counter() * 1e3, int(
        Path(f"/proc/{rig.daemon.pid}/schedstat").read_text().split()[0]
    ) / 1e6


async def measure(rig, suffix: str, thinking: float, code_intel: bool) -> str:
    chat, asked, replied = f"chat{thinking}{code_intel}".replace(".", ""), [], []

    async def reply(number: int):
        asked.append(clocks(rig))
        step = call("Read", file_path=names[number]) if suffix else call("Bash", command=f"echo {number}")
        await asyncio.sleep(thinking)
        *events, last = events_of(Reply(step | {"id": f"call{number}"}))
        for event in events:
            yield event
        replied.append(clocks(rig))
        yield last

    names = [f"{chat}_{number}{suffix}" for number in range(STEPS)]
    for name in names:
        (rig.project / name).write_text(SOURCE)
    await rig.turn(chat, list(map(reply, range(STEPS))), code_intel=code_intel, system=[])
    wall, busy = (
        [end[at] - start[at] for start, end in zip(replied, asked[1:], strict=False)] for at in (0, 1)
    )
    return f"{median(wall):4.1f} ms, at most {max(wall):3.0f}, daemon busy {median(busy):3.1f}"


async def main() -> None:
    folders = server_path().split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(each for each in folders if not shutil.which("gopls", path=each))
    for thinking in THINKING_SECONDS:
        print(f"With a model that takes {thinking} s:")
        for name, suffix in CASES.items():
            async with running() as rig:  # So the server's start falls among the steps that are measured.
                off, on = [await measure(rig, suffix, thinking, code_intel) for code_intel in (False, True)]
            print(f"  {name:20}  code_intel off: {off}   on: {on}", flush=True)


if __name__ == "__main__":
    subprocess.run(["scripts/components/language-servers.sh"], check=True)
    asyncio.run(main())
