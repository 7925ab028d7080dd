"""What language servers add to a Read or Bash step, from the end of one reply to the next request.

Usage, from the repository's root: python -m benchmarks.read_steps
"""

import asyncio
import os
import shutil
import subprocess
import time
from pathlib import Path
from statistics import mean, median

from benchmarks.rig import running
from tests.support.language_servers import server_path
from tests.support.model_replies import Reply, call, events_of

STEPS = 24
THINKING_SECONDS = (0, 0.15)
SOURCE = "def scaled{0}(value: int) -> int:\n    return value * {0}\n\n\n"


async def step_times(rig, chat: str, calls: list[dict], thinking: float, code_intel: bool) -> list[float]:
    times, replied = [], 0.0

    async def reply(number, step):
        nonlocal replied
        times.append(1000 * (time.perf_counter() - replied))
        await asyncio.sleep(thinking)
        for event in events_of(Reply(step | {"id": f"call{number}"})):
            yield event
        replied = time.perf_counter()

    script = [reply(*each) for each in enumerate(calls)]
    await rig.turn(chat, script, code_intel=code_intel, system=[])
    return times[1:]


async def compare(rig, name: str, step, thinking: float) -> None:
    """`step` makes the call for a number that no other step has."""
    found = {False: [], True: []}
    for turn, code_intel in enumerate((False, True, False, True)):
        calls = [step(f"{thinking}_{turn}_{number}".replace(".", "")) for number in range(STEPS)]
        found[code_intel] += await step_times(
            rig, f"{name}{thinking}{turn}".replace(" ", ""), calls, thinking, code_intel
        )
    off, on = (f"{median(times):4.1f} ms (mean {mean(times):4.1f})" for times in found.values())
    print(f"{name:22} model takes {thinking:4} s: without code_intel {off}, with {on}", flush=True)


async def main() -> None:
    os.environ["PATH"] = os.pathsep.join(
        folder for folder in server_path().split(os.pathsep) if not shutil.which("gopls", path=folder)
    )
    async with running() as rig:

        def read(suffix: str):
            def step(label: str) -> dict:
                Path(rig.project, f"m{label}{suffix}").write_text("".join(map(SOURCE.format, range(25))))
                return call("Read", file_path=f"m{label}{suffix}")

            return step

        cases = {
            "Read no language": read(".txt"),
            "Read server missing": read(".go"),
            "Read server present": read(".py"),
            "Bash": lambda label: call("Bash", command=f"echo {label}"),
        }
        for thinking in THINKING_SECONDS:
            for name, step in cases.items():
                await compare(rig, name, step, thinking)


if __name__ == "__main__":
    subprocess.run(["scripts/components/language-servers.sh"], check=True)
    asyncio.run(main())
