"""What Read and Edit cost beside plain programs, and how long they hold up the event loop.

Usage, from the repository's root: python -m benchmarks.file_tools    (it needs 2 GB of temporary space)
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import anyio

from benchmarks.commands import compare, delays
from shadowd.config.folders import Folders
from shadowd.runtime import open_runtime
from shadowd.service import Caller, Client
from tests.support.file_tools import FileChat, error, ok

SOURCE_LINES = Path(argparse.__file__).read_bytes().splitlines(keepends=True)


async def small_files(chat: FileChat, project: Path) -> None:
    for lines in (20, 400, len(SOURCE_LINES)):
        times = []
        for number in range(200):
            (project / "a.py").write_bytes(b"# %d\n" % number + b"".join(SOURCE_LINES[:lines]))
            start = time.perf_counter()
            ok(await chat.read("a.py"))
            times.append((time.perf_counter() - start) * 1000)
        print(f"{f'Read {lines} lines, new':26} {median(times):7.2f} ms")
    await chat.given("b.py", b"version = 0\n" + b"".join(SOURCE_LINES[:400]))
    sed = ["sh", "-c", "sed s/version/x/ b.py > copy && sync copy"]
    await compare("Edit 400 lines", counting_edit(chat, "b.py"), sed, project, 50)
    await timed("Edit with no match", error, lambda: chat.edit("b.py", near_miss(100), "x"))


async def large_file(chat: FileChat, project: Path) -> None:
    rows = (b"%d %s" % (copy, line) for copy in range(175) for line in SOURCE_LINES)
    await chat.given("large.py", b"version = 0\n" + b"".join(rows))
    edit = counting_edit(chat, "large.py")
    sed = ["sh", "-c", "sed s/version/x/ large.py > copy && sync copy"]
    await compare("Edit 20 MB", edit, sed, project, 3)
    await delays("Edit 20 MB", edit)
    await timed("20 MB, replace_all", ok, lambda: chat.edit("large.py", "self", "this", replace_all=True))
    await timed("20 MB, no match", error, lambda: chat.edit("large.py", near_miss(100), "x"))


async def huge_log(chat: FileChat, project: Path) -> None:
    with open(project / "log", "wb") as log:
        log.writelines(itertools.repeat(b"GET /index.html 200".ljust(99) + b"\n", 20_000_000))
        os.fsync(log.fileno())

    async def first_page() -> None:
        os.utime(project / "log")  # So that it is scanned again.
        ok(await chat.read("log"))

    offsets = itertools.count(19_000_000, 1000)
    await compare("First page of 2 GB", first_page, ["wc", "-l", "log"], project, 3)
    await delays("First page of 2 GB", first_page)
    await timed("A later page", ok, lambda: chat.read("log", offset=next(offsets)))
    peak = await chat.context.caller.runtime.workers.run(
        subprocess.getoutput, "grep VmHWM /proc/$PPID/status"
    )
    print(f"{'Its worker':26} {int(peak.split()[1]) / 1024:7.1f} MB at its peak")


def counting_edit(chat: FileChat, name: str):
    numbers = itertools.count()

    async def edit() -> None:
        number = next(numbers)
        ok(await chat.edit(name, f"version = {number}\n", f"version = {number + 1}\n"))

    return edit


def near_miss(line: int) -> str:
    return b"".join(SOURCE_LINES[line : line + 30]).decode().replace("e", "E", 3)


async def timed(name: str, check, call) -> None:
    start = time.perf_counter()
    check(await call())
    print(f"{name:26} {(time.perf_counter() - start) * 1000:7.1f} ms")


async def main() -> None:
    for measure in (small_files, large_file, huge_log):
        with tempfile.TemporaryDirectory() as folder:
            project = Path(folder)
            folders = Folders.from_env({"SHADOW_PROFILE": f"{folder}/profile"})
            async with open_runtime(folders) as runtime, anyio.create_task_group() as tasks:
                caller = Caller(runtime, Client("benchmark", {}, 0o022, tasks), project)
                await measure(FileChat(caller, project / "chat"), project)


if __name__ == "__main__":
    anyio.run(main)
