"""The index on Django's sources, beside aider's RepoMap and ripgrep, and then at ten times the size.

Usage, from the repository's root, after scripts/components/indexed-projects.sh:
    python -m benchmarks.code_index [--no-aider] [--no-scale]
aider-chat is installed from PyPI into an environment of its own, on first use.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import shadowd
from shadow_client import Connection, connect
from tests.support.components import COMPONENTS
from tests.support.indexing import real_project
from tests.support.processes import descendants

AIDER = "aider-chat==0.86.2"
ROUNDS = 9
COPIES = 10
TASKS = (
    "fix QuerySet.select_related with deferred fields",
    "add a header in HttpResponseRedirect",
    "MigrationAutodetector misses a renamed index",
    "clean_fields should skip generated fields",
    "speed up URLResolver.reverse",
)
SEARCHES = (
    "middleware",
    "select_related",
    "how are database migrations applied",
    "csrf token validation",
    "model field default value in a query",
    "Fixed crash when aggregating over a subquery annotation with a sliced queryset",
)
# Run by aider's interpreter. Tokens are counted as ours are, which only makes it quicker.
AIDER_SCRIPT = """
import importlib.metadata, json, os, re, sys, time
from aider.io import InputOutput
from aider.repomap import RepoMap
class Model:
    def token_count(self, text): return len(text) / 4
root, tasks = sys.argv[1], sys.argv[2:]
files = [os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names]
repo_map, seconds = RepoMap(1024, root, Model(), InputOutput(pretty=False, yes=True)), []
for task in ["", *tasks]:
    start = time.perf_counter()
    names = set(re.findall(r"\\w+", task))
    assert repo_map.get_repo_map([], files, mentioned_idents=names, force_refresh=True)
    seconds.append(time.perf_counter() - start)
print(json.dumps([importlib.metadata.version("aider-chat"), seconds]))
"""


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


@contextmanager
def daemon() -> Iterator[Connection]:
    with tempfile.TemporaryDirectory() as profile, connect(private=True, profile=profile) as connection:
        yield connection


def ask(connection: Connection, root: Path, service: str, **arguments: object) -> dict:
    return connection.call(f"code.{service}", {"cwd": str(root), **arguments})["data"]


def build(connection: Connection, root: Path) -> tuple[float, int]:
    start = time.perf_counter()
    while not (state := ask(connection, root, "index"))["complete"]:
        pass
    seconds = time.perf_counter() - start
    print(
        f"cold index: {seconds:.1f} s, {state['files_indexed']:,} files, {state['size_bytes'] / 1e6:.0f} MB"
    )
    return seconds, state["size_bytes"]


@contextmanager
def probing(connection: Connection) -> Iterator[None]:
    """Times a request that only the event loop has to answer. Not in the race: it is a load itself."""
    done, delays = threading.Event(), []

    def probe() -> None:
        while not done.wait(0.02):
            delays.append(timed(connection.call, "daemon.status", {}) * 1000)

    prober = threading.Thread(target=probe)
    prober.start()
    try:
        yield
    finally:
        done.set()
        prober.join()
    print(f"  other requests meanwhile: {quantiles(delays, n=100)[-1]:.1f} ms (p99), {max(delays):.0f} (max)")


def maps(connection: Connection, root: Path) -> float:
    first = timed(ask, connection, root, "map")
    seconds = median(timed(ask, connection, root, "map", query=task) for task in TASKS)
    print(f"map for a new query: {seconds * 1000:.0f} ms; with the graph to build: {first * 1000:.0f} ms")
    return seconds


def searches(connection: Connection, root: Path) -> None:
    for query in SEARCHES:
        ours, theirs = [], []
        for _ in range(9):
            ours.append(timed(ask, connection, root, "search", query=query))
            theirs.append(
                timed(subprocess.run, ["rg", "--no-config", "middleware", root], capture_output=True)
            )
        print(f"search: {median(ours) * 1000:4.0f} ms, {median(ours) / median(theirs):.2f} of rg's: {query}")


def aider(root: Path) -> tuple[float, float]:
    python = COMPONENTS / "aider/bin/python"
    if not (COMPONENTS / "aider/bin/aider").exists():
        subprocess.run([sys.executable, "-m", "venv", COMPONENTS / "aider"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", AIDER], check=True)
    with tempfile.TemporaryDirectory() as scratch:  # It keeps its cache in the project.
        copy = shutil.copytree(root, Path(scratch, "django"))
        env = {"HOME": scratch, "PATH": os.defpath}
        done = subprocess.run(
            [python, "-c", AIDER_SCRIPT, copy, *TASKS], env=env, capture_output=True, check=True
        )
    version, (cold, *warm) = json.loads(done.stdout.splitlines()[-1])
    print(f"aider {version}: cold {cold:.1f} s, map for a new query {median(warm):.2f} s")
    return cold, median(warm)


def memory(connection: Connection) -> None:
    def peak(pid: int) -> int:
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024

    pid = connection.call("daemon.status", {})["pid"]
    print(f"peak memory: the daemon {peak(pid)} MB, its live children {sum(map(peak, descendants(pid)))} MB")


def beside_aider(django: Path) -> None:
    """The two take turns, since the machine's speed drifts."""
    cold_ratios, map_ratios = [], []
    for _ in range(ROUNDS):
        with daemon() as connection:
            seconds, _ = build(connection, django)
            map_seconds = maps(connection, django)
        cold, warm = aider(django)
        cold_ratios.append(seconds / cold)
        map_ratios.append(map_seconds / warm)
    for name, ratios, target in (("cold index", cold_ratios, 0.25), ("map", map_ratios, 0.05)):
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        print(f"{name}: {median(ratios):.3f} of aider's ({spread}; target {target})")


def alone(root: Path) -> tuple[float, int]:
    with daemon() as connection:
        with probing(connection):
            cost = build(connection, root)
        maps(connection, root)
        searches(connection, root)
        memory(connection)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-aider", action="store_true")
    parser.add_argument("--no-scale", action="store_true")
    args, django = parser.parse_args(), real_project("django")
    # As pip does when it installs. Otherwise each worker may have to compile its modules.
    compileall.compile_dir(Path(shadowd.__file__).parent, quiet=1)
    if not args.no_aider:
        beside_aider(django)
    seconds, size = alone(django)
    if not args.no_scale:
        with tempfile.TemporaryDirectory() as large:
            for copy in range(COPIES):
                shutil.copytree(django, Path(large, f"copy{copy}"))
            print(f"\n{COPIES} copies")
            large_seconds, large_size = alone(Path(large))
        print(f"time grew {large_seconds / seconds:.1f} times, and disk {large_size / size:.1f} times")


if __name__ == "__main__":
    main()
