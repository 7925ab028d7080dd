"""How much longer a warm Edit with diagnostics takes than its language server needs for the same answers.

Usage, from the repository's root: python -m benchmarks.edit_checks [LANGUAGE...]
"""

import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev

import anyio

from shadowd.config.folders import Folders
from shadowd.runtime import open_runtime
from shadowd.tools import edit, read
from shadowd.workspace.registry import index_for
from shadowd.workspace.servers import server_for
from tests.support.file_tools import FileChat
from tests.support.language_servers import COMPONENTS, INSTALLED, Agent, new_errors, write_files

WARM_UP_ROUNDS = 3
MIN_ROUNDS, MAX_ROUNDS = 20, 120
WANTED_MARGIN_MS = 15  # A server's own time varies by more than Shadow adds, so it can take many rounds.
PAUSE_SECONDS = 0.15  # A model takes longer than this between two edits.
PROJECTS = COMPONENTS / "sample-projects"


@dataclass(frozen=True)
class Case:
    """Each pair is a text, and what replaces it to break the file itself or its callers."""

    project: Path
    file: str
    local: tuple[str, str]
    signature: tuple[str, str]
    added_files: dict[str, str] = field(default_factory=dict)


CASES = {
    "python": Case(
        PROJECTS / "click",
        "src/click/utils.py",
        ('"-".join(name.split())', '"-".join(absent{}.split())'),
        ("def format_filename(\n", "def format_filename(\n    extra{}: int,\n"),
    ),
    "typescript": Case(
        PROJECTS / "rxjs",
        "src/internal/util/arrRemove.ts",
        ("arr.indexOf(item)", "arr.indexOf(absent{})"),
        ("item: T)", "item: T, extra{}: T)"),
    ),
    "go": Case(
        INSTALLED / "go/go/src/cmd/vendor/golang.org/x/mod",
        "semver/semver.go",
        ("_, ok := parse(v)", "_, ok := parse(absent{})"),
        ("func IsValid(", "func IsValid(extra{} int, "),
        {"go.mod": "module golang.org/x/mod\n\ngo 1.24\n"},
    ),
    "c": Case(
        PROJECTS / "brotli",
        "c/dec/huffman.h",
        ("  h.bits = bits;", "  h.bits = absent{};"),
        ("BrotliBuildHuffmanTable(", "BrotliBuildHuffmanTable(int extra{}, "),
        {"compile_flags.txt": "-Ic/include\n"},
    ),
    "rust": Case(
        PROJECTS / "semver",
        "src/eval.rs",
        ("if ver.pre.is_empty() {", "if absent{}.is_empty() {{"),
        ("fn matches_req(", "fn matches_req(extra{}: u8, "),
    ),
}
DOWNLOADS = {
    "rxjs": ["npm", "pack", "--silent", "rxjs@7.8.1"],
    "brotli": [
        "python3",
        "-m",
        "pip",
        "download",
        "--quiet",
        "--no-deps",
        "--no-binary=brotli",
        "brotli==1.1.0",
    ],
}


def fetch(project: Path) -> Path:
    if not project.exists():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(DOWNLOADS[project.name], cwd=folder, check=True, stdout=subprocess.DEVNULL)
            shutil.unpack_archive(next(Path(folder).iterdir()), Path(folder, "unpacked"))
            shutil.move(next(Path(folder, "unpacked").iterdir()), project)
    return project


async def compare(agent: Agent, chat: FileChat, file: str, good: str, bad: str) -> str:
    path = agent.root / file
    clean = path.read_text()

    async def by_shadow(old: str, new: str) -> tuple[float, str]:
        await anyio.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        result = await chat.call(edit.TOOL, {"file_path": file, "old_string": old, "new_string": new})
        assert not result.is_error and "pending" not in result.content, result.content
        return time.perf_counter() - start, result.content

    async def by_server(text: str) -> float:
        """The same change and questions, in the same order, put straight to the same server."""
        await anyio.sleep(PAUSE_SECONDS)
        async with server_for(agent.caller, path, [path]) as client:
            start = time.perf_counter()
            client.documents.change(path, text)
            await client.reports(documents)
            return time.perf_counter() - start

    async def ours(name: str) -> float:
        seconds, report = await by_shadow(good, bad.format(name))
        assert new_errors(report), report
        await by_shadow(bad.format(name), good)
        return seconds

    async def bare(name: str) -> float:
        seconds = await by_server(clean.replace(good, bad.format(name)))
        await by_server(clean)
        return seconds

    for turn in range(WARM_UP_ROUNDS):
        await ours(f"_warm{turn}")
    async with server_for(agent.caller, path) as client:
        edited = client.documents.open[path]
        documents = [
            edited,
            *(each for each in reversed(client.documents.open.values()) if each is not edited),
        ]
    alone, added = [], []
    while len(added) < MIN_ROUNDS or (margin(added) > WANTED_MARGIN_MS and len(added) < MAX_ROUNDS):
        # They take turns to go first. No broken text is used twice, as a server might remember it.
        order = (ours, bare) if len(added) % 2 else (bare, ours)
        took = {way: await way(f"_{way.__name__}{len(added)}") * 1000 for way in order}
        alone.append(took[bare])
        added.append(took[ours] - took[bare])
    return (
        f"{len(documents):2} files: server alone {fmean(alone):5.0f} ms, "
        f"Shadow adds {fmean(added):3.0f} ± {margin(added):2.0f} ms, over {len(added)} rounds"
    )


def margin(samples: list[float]) -> float:
    """Half the width of the mean's 95% confidence interval."""
    return 2 * stdev(samples) / len(samples) ** 0.5


async def measure(case: Case, folder: Path) -> None:
    root = shutil.copytree(fetch(case.project), folder / case.project.name)
    write_files(root, case.added_files)
    async with open_runtime(Folders.from_env({"SHADOW_PROFILE": str(folder)})) as runtime:
        agent = Agent(runtime, root)
        agent.configure(diagnostics_wait_ms=30_000)
        chat = FileChat(agent.caller, folder / "chat")
        chat.set(observer=agent.observer)
        await (await index_for(agent.caller)).build()
        await chat.call(read.TOOL, {"file_path": case.file})
        await agent.check(case.file)
        for kind, change in (("own file", case.local), ("signature", case.signature)):
            print(
                f"{case.project.name:7} {kind:10}", await compare(agent, chat, case.file, *change), flush=True
            )


if __name__ == "__main__":
    for script in ("language-servers", "sample-projects"):
        subprocess.run([f"scripts/components/{script}.sh"], check=True)
    for language in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            anyio.run(measure, CASES[language], Path(scratch))
