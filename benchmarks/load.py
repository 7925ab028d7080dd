"""The daemon under load: many chats, a long chat, a busy neighbour, and a soak.

Usage, from the repository's root: python -m benchmarks.load [crowd] [detached] [long] [neighbours] [soak]
"""

import asyncio
import os
import resource
import shutil
import sys
import sysconfig
import time
from itertools import pairwise
from statistics import median, quantiles

from benchmarks.rig import running
from tests.support.indexing import real_project
from tests.support.model_replies import Reply, call, events_of

CHATS, DETACHED_CHATS, STEPS, SOAK_TURNS = 500, 2000, 20, 5000
TICK_SECONDS = 0.005


def small_files(rig, count: int, lines: int = 100) -> list[dict]:
    """Calls that read them."""
    for number in range(count):
        (rig.project / f"f{number}").write_text(f"a line of the plain file {number}\n" * lines)
    return [call("Read", file_path=f"f{number}") for number in range(count)]


async def crowd(rig) -> None:
    reads = small_files(rig, STEPS)
    script = [call("Bash", command=f"echo {n}") if n % 4 == 3 else reads[n] for n in range(STEPS - 1)]
    await rig.turn("first", script)
    before, start = rig.daemon_megabytes(), time.perf_counter()
    await asyncio.gather(*(rig.turn(f"chat{number}", script) for number in range(CHATS)))
    seconds, grown = time.perf_counter() - start, rig.daemon_megabytes("VmHWM") - before
    print(
        f"{CHATS} chats of {STEPS} steps at once: no failure, {seconds:.1f} s, {grown / CHATS:.2f} MB a chat"
    )


async def detached(rig) -> None:
    """The model holds back its answers until all chats are running."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    steps, everyone_waits = (
        [*small_files(rig, 3), call("Bash", command="echo hi")],
        asyncio.Barrier(DETACHED_CHATS),
    )

    async def answer():
        await everyone_waits.wait()
        for event in events_of(Reply("done")):
            yield event

    await rig.turn("first", steps)
    chats = [f"chat{number}" for number in range(DETACHED_CHATS)]
    before, start = rig.daemon_megabytes(), time.perf_counter()
    for chat in chats:
        await rig.detach(chat, [*steps, answer()])
    while (await rig.call("daemon.status"))["turns"]:
        await asyncio.sleep(0.5)
    seconds, grown = time.perf_counter() - start, rig.daemon_megabytes("VmHWM") - before
    done = [await rig.ending_of(chat) for chat in chats].count("done")
    print(f"{len(chats)} detached chats: {done} done, {seconds:.1f} s, {grown / len(chats):.2f} MB a chat")


async def long(rig) -> None:
    reads = small_files(rig, 240)
    await rig.turn("long", reads[:200])
    log = rig.folder / "sessions/long/wire.jsonl"
    size, step_ms = log.stat().st_size, {}
    for chat in ("new", "long"):
        rig.requests.clear()
        await rig.turn(chat, reads[200:])
        step_ms[chat] = 1000 * median(b[0] - a[1] for a, b in pairwise(rig.requests[chat]))
    ratio = step_ms["long"] / step_ms["new"]
    print(
        f"a step: {step_ms['new']:.1f} ms in a new chat, "
        f"{step_ms['long']:.1f} ms in one of {size // 1000} KB: {ratio:.2f}x"
    )

    load_ms = {}
    for times in (1, 10):
        data, trials = b"".join(log.read_bytes().replace(b'"call', b'"call%d-' % n) for n in range(times)), []
        for trial in range(5):
            copy = log.parent.with_name(f"copy{times}-{trial}")
            copy.mkdir()
            (copy / log.name).write_bytes(data)
            start = time.perf_counter()
            await rig.call("session.info", session=copy.name)
            trials.append(1000 * (time.perf_counter() - start))
        load_ms[times] = median(trials)
    print(f"loading it: {load_ms[1]:.0f} ms; at ten times the size, {load_ms[10] / load_ms[1]:.1f}x")


async def neighbours(rig) -> None:
    tree = rig.folder / "tree"
    shutil.copytree(sysconfig.get_path("stdlib"), tree, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    megabyte = b"2026-01-01 a line of a large log file, with some words in it ...\n" * 16_384
    for name, size in (("huge.log", 2048), ("large.txt", 19)):
        with open(rig.project / name, "wb") as file:
            file.writelines([*[megabyte] * size, b"version 0\n"])
    os.sync()  # Else the first chat's log waits for the disk to take in these files.
    edits = [
        call("Edit", file_path="large.txt", old_string=f"version {n}", new_string=f"version {n + 1}")
        for n in range(5)
    ]

    async def index():
        while not (await rig.call("code.index", cwd=str(real_project("django"))))["data"]["complete"]:
            pass

    greps = [
        call("Grep", pattern=word, path=str(tree), output_mode="content") for word in ("self", "def ", "e")
    ]
    slow_greps = [call("Grep", pattern=rf"(\w+\s*){{{n}}}=$", path=str(tree / "test")) for n in range(4, 20)]
    reads = small_files(rig, 2000, lines=10)  # Together they fill a window of 200,000 tokens.
    pages = [call("Read", file_path="huge.log", offset=line) for line in (1, 16_000_000, 33_000_000)]
    for name, work in {
        "does nothing": lambda: asyncio.sleep(2),
        f"greps {sum(1 for _ in tree.rglob('*'))} files": lambda: rig.turn("grep", greps),
        "runs 16 slow searches at once": lambda: rig.turn("slow", [slow_greps]),
        "makes 2,000 calls in one reply": lambda: rig.turn("many", [reads]),
        "pages a 2 GB file": lambda: rig.turn("page", pages),
        "edits a 20 MB file": lambda: rig.turn(
            "edit", [call("Read", file_path="large.txt"), *edits], previews=True
        ),
        "indexes Django": index,
    }.items():
        delays = await _delays_during(rig, work())
        print(
            f"while another chat {name}: events are late by {quantiles(delays, n=100)[98]:.1f} ms "
            f"(p99 of {len(delays)}), {max(delays):.1f} ms at most"
        )


async def _delays_during(rig, work) -> list[float]:
    delays, busy = [], asyncio.ensure_future(work)

    async def ticks():
        opening, *rest = events_of(Reply("done"))
        yield opening
        while not busy.done():
            yield {"type": "tick", "sent": time.perf_counter()}
            await asyncio.sleep(TICK_SECONDS)
        for event in rest:
            yield event

    def note(params):
        if "sent" in params["event"]:
            delays.append(1000 * (time.perf_counter() - params["event"]["sent"]))

    rig.on_event = note
    await rig.turn("streaming", [ticks()])
    await busy
    return delays


async def soak(rig) -> None:
    reads = small_files(rig, 10)
    for turn in range(1, SOAK_TURNS + 1):
        others = [
            call("Bash", command="echo out; sleep 0.001 &"),
            call("Bash", command="true", run_in_background=True),
            call("Write", file_path=f"new{turn % 50}/{turn}.txt", content="x"),
            call("Grep", pattern="plain", path="f1"),
        ]
        await rig.turn(f"chat{turn // 10}", [reads[turn % 10], others[turn % 4]], code_intel=True)
        if turn % (SOAK_TURNS // 5) == 0:
            await asyncio.sleep(2)
            print(f"after {turn} turns: {rig.holdings()}", flush=True)


async def main() -> None:
    cases = {case.__name__: case for case in (crowd, detached, long, neighbours, soak)}
    if not cases.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    for name in sys.argv[1:] or cases:
        async with running() as rig:
            await cases[name](rig)


if __name__ == "__main__":
    asyncio.run(main())
