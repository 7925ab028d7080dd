"""The life of one server process: its start, keeping it in step with the disk, and its end."""

import importlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import anyio

from shadowd.errors import Failure, explain
from shadowd.files.ripgrep import find_ripgrep
from shadowd.files.stamp import Stamp, stamp_at
from shadowd.lsp.launch import Choice, server_environment
from shadowd.lsp.recipes.base import Setup, Site
from shadowd.lsp.scratch import scratch_folder
from shadowd.lsp.sources import survey
from shadowd.lsp.unwatched import Unwatched, is_outlying
from shadowd.processes.children import Child
from shadowd.runtime import Runtime

if TYPE_CHECKING:
    from shadowd.lsp.client import LanguageClient

SURVEY_SECONDS = 30
MAX_MANIFESTS = 64
MAX_CHANGES = 300  # After more, as from a checkout, a new server is as quick as a refreshed one.
STOP_GRACE_SECONDS = 0.5
TRACE_VARIABLES = ("SHADOW_LSP_TRACE", "SHADOWCODE_LSP_TRACE")


class ChangeFeed(Protocol):
    async def __call__(self, cursor: Any, /) -> tuple[Any, Collection[str] | None]:
        """The next cursor, and the files changed since this one, or None for too many. Start with None."""


class Server:
    def __init__(self, root: Path, choice: Choice, changes: ChangeFeed) -> None:
        self.root, self.choice = root, choice
        self.pid: int | None = None
        self.failure: Failure | None = None  # Why it ended, unless it was told to.
        self.ended = anyio.Event()
        self._recipe, self._changes = choice.recipe, changes
        self._endings = (*self._recipe.language_ids, *self._recipe.manifests, *self._recipe.watched)
        self._client: LanguageClient | None = None
        self._started = anyio.Event()
        self._life = anyio.CancelScope()
        self._cursor: Any = None
        self._files: set[str] = set()
        self._dependencies: dict[Path, Stamp | None] = {}  # With their stamps, as are these:
        self._polled: dict[str, Stamp | None] = {}
        self._unwatched: Unwatched | None = None

    async def run(self, runtime: Runtime, user_env: Mapping[str, str]) -> None:
        """Returns once the process, and all that it started, is gone."""
        try:
            with self._life:
                async with scratch_folder() as scratch:
                    await self._run(runtime, user_env, scratch)
            if self._client and self._client.connection.fault:
                self.failure = Failure(self._client.connection.fault)
        except Exception as error:
            code = error.code if isinstance(error, Failure) else "failed"
            self.failure = Failure(f"{self.choice.program.name} could not start: {explain(error)}", code)
        finally:
            self._started.set()
            self.ended.set()

    @property
    def usable(self) -> bool:
        lost = self._client is not None and self._client.connection.lost
        return not (lost or self._life.cancel_called or self.ended.is_set())

    async def stop(self) -> None:
        self._life.cancel()
        await self.ended.wait()

    async def client(self) -> "LanguageClient":
        await self._started.wait()
        if self._client is None or not self.usable:
            await self.ended.wait()
            raise self.failure or Failure(f"{self.choice.program.name} was stopped")
        return self._client

    async def catch_up(self, edited: Collection[Path]) -> bool:
        """Passes on all changes but the texts of `edited`. False if only a new server can take them in."""
        client = await self.client()
        cursor, changed = await self._changes(self._cursor)
        if changed is None or any(stamp_at(path) != stamp for path, stamp in self._dependencies.items()):
            return False
        polled = await self._poll()
        changed = {*changed, *(file for file, _ in polled.items() ^ self._polled.items())}
        relevant = {
            file: os.path.isfile(self.root / file) for file in changed if file.endswith(self._endings)
        }
        if len(relevant) > MAX_CHANGES or any(map(self._is_manifest, relevant)):
            return False
        known = {file for file in relevant if file in self._files or file in self._polled}
        await client.catch_up(
            created=[self.root / file for file in relevant if relevant[file] and file not in known],
            changed=[self.root / file for file in relevant if relevant[file] and file in known],
            deleted=[self.root / file for file in relevant if not relevant[file] and file in known],
            sparing=edited,
        )
        self._cursor, self._polled = cursor, polled
        for file, exists in relevant.items():
            (self._files.add if exists else self._files.discard)(file)
        return True

    async def _run(self, runtime: Runtime, user_env: Mapping[str, str], scratch: Path) -> None:
        self._cursor, _ = await self._changes(None)
        env = server_environment(user_env, self.root) | {"TMPDIR": str(scratch), "RUSTUP_AUTO_INSTALL": "0"}
        manifests = await self._survey(runtime, user_env)
        program, processes = self.choice.program, runtime.processes
        site = Site(self.root, program, env, user_env, scratch, self._files, manifests, processes)
        setup = await self._recipe.set_up(site)
        self._dependencies = {path: stamp_at(path) for path in setup.depends_on}
        argv = [str(program), *self.choice.args]
        argv += [arg for arg in setup.args if arg not in argv]
        trace = any(each.get(name) == "1" for name in TRACE_VARIABLES for each in (user_env, os.environ))
        # In `/`, because Python, pyenv and rustup all take orders from the current folder.
        child = await processes.start(argv, cwd=Path("/"), env=env | dict(setup.env), stdin=True)
        async with child:
            self.pid = child.pid
            try:
                await self._serve(child, setup, trace)
            finally:
                await child.stop(STOP_GRACE_SECONDS)

    async def _survey(self, runtime: Runtime, user_env: Mapping[str, str]) -> list[Path]:
        """Notes which files there are, and returns the manifests among them."""
        ripgrep = find_ripgrep(user_env, self.root)
        self._files = await runtime.workers.run(
            survey, self.root, ripgrep, self._endings, timeout=SURVEY_SECONDS
        )
        if not self._recipe.watches_disk:
            endings = (*self._recipe.language_ids, *self._recipe.watched)
            self._unwatched = Unwatched(self.root, endings, self._files)
        self._polled = await self._poll()
        self._files |= {file for file in self._polled if not is_outlying(file)}
        manifests = sorted(filter(self._is_manifest, self._files), key=lambda file: (file.count("/"), file))
        return [self.root / file for file in manifests[:MAX_MANIFESTS]]

    def _is_manifest(self, file: str) -> bool:
        return file.rpartition("/")[2] in self._recipe.manifests and not is_outlying(file)

    async def _poll(self) -> dict[str, Stamp | None]:
        return await anyio.to_thread.run_sync(self._unwatched.stamps) if self._unwatched else {}

    async def _serve(self, child: Child, setup: Setup, trace: bool) -> None:
        await anyio.to_thread.run_sync(importlib.import_module, "shadowd.lsp.client", abandon_on_cancel=True)
        from shadowd.lsp.client import LanguageClient

        client = LanguageClient(child, self.root, self.choice, setup, trace=trace)
        self._client = client
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.connection.run)
            try:
                await client.initialize()
            except Failure as failure:
                client.connection.abandon(f"could not start: {failure}")
            self._started.set()
