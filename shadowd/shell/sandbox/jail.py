"""One running sandbox: a confined forker, and the care of it while its commands run."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import anyio

from shadowd.config.folders import make_private
from shadowd.errors import Failure, explain
from shadowd.processes.children import Child, Forker, Processes, forker_command
from shadowd.service import Caller
from shadowd.shell.sandbox import bubblewrap, landlock
from shadowd.shell.sandbox.covers import Covers, OwnFiles
from shadowd.shell.sandbox.environment import package_stores, sandboxed
from shadowd.shell.sandbox.git import CONFIG, HOOK
from shadowd.shell.sandbox.levels import Support
from shadowd.shell.sandbox.limits import Confinement, Limits, nearest
from shadowd.shell.sandbox.network import Network

WATCH_SECONDS = 0.1  # While commands run: between looks for new servers and lost mounts.


class Jail:
    """One confined forker, with the mounts and network that it has under bubblewrap."""

    def __init__(self, support: Support, read_only: bool, limits: Limits, caller: Caller) -> None:
        self.level = support.level
        self._key = _key(support, limits)
        self._support, self._read_only, self._limits, self._caller = support, read_only, limits, caller
        self._stores = package_stores(caller.client.env)
        self._covers: Covers | None = None
        self._network: Network | None = None
        self._children: list[Child] = []
        self._starting = 0
        self._absent = _absent(limits, read_only)
        self._notes: dict[str, None] = {}
        self._wake, self._retired = anyio.Event(), False

    def suits(self, support: Support, limits: Limits) -> bool:
        key = _key(support, limits)
        if self._retired or not self._forker.alive or key != self._key:
            return False
        self._key = key  # The same objects compare much faster than equal ones.
        return True

    def retire(self) -> None:
        """It ends once its commands have."""
        self._retired = True
        self._wake.set()

    async def open(self, own_files: OwnFiles) -> None:
        """It runs in a task of the daemon's, since it outlives the call that first needs it."""
        ready, errors = anyio.Event(), []

        async def run() -> None:
            try:
                await self._run(own_files, ready)
            except (Failure, OSError) as error:
                errors.append(error)
            finally:
                self._retired = True
                ready.set()

        self._caller.runtime.start_soon(run)
        try:
            await ready.wait()
        except BaseException:
            self.retire()
            raise
        if self._retired:
            raise Failure(f"its sandbox could not start: {explain(errors[0]) if errors else 'see the log'}")

    async def _run(self, own_files: OwnFiles, ready: anyio.Event) -> None:
        limits = self._limits
        assert limits.scratch and limits.tmp
        for folder in (limits.tmp, limits.cache):
            make_private(folder)
        with ExitStack() as held:
            if self.level == "landlock":
                self._forker = held.enter_context(closing(_landlock_forker(limits, self._read_only)))
            else:
                layout = bubblewrap.layout(limits, self._read_only)
                self._forker, listeners = await bubblewrap.start_forker(
                    self._support.bwrap, layout, limits.tmp
                )
                held.enter_context(listeners)
                held.enter_context(closing(self._forker))
            self._processes = Processes(self._forker)
            async with anyio.create_task_group() as tasks:
                if self.level == "bubblewrap":
                    folder = Path(tempfile.mkdtemp(dir=make_private(limits.scratch / "covers")))
                    held.callback(_remove_covers, folder)
                    self._covers = held.enter_context(
                        closing(Covers(self._forker, self._processes, folder, own_files))
                    )
                    self._network = Network(self._forker, listeners, tasks)
                ready.set()
                await self._watch()
                tasks.cancel_scope.cancel()

    async def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        caller: Caller,
        limits: Limits,
        confinement: Confinement,
        **options: Any,
    ) -> Child:
        section = caller.runtime.settings().sandbox
        if limits != self._limits:
            self._limits, self._absent = limits, _absent(limits, self._read_only)
        self._starting += 1
        try:
            variables = sandboxed(env, section.keep_env, limits.cache, self._stores)
            variables["TMPDIR"] = str(limits.tmp)
            if self._covers and self._network:
                overlays = [path for path in self._stores.values() if _apart(path, limits)]
                await self._covers.refresh(limits, caller, overlays)
                variables |= await self._network.prepare(
                    section.network, caller.client.env, confinement.ask_host
                )
                variables["TMPDIR"] = "/tmp"
            child = await self._processes.start(
                argv, env=variables | {"SHADOW_SANDBOX": self.level}, **options
            )
            self._children.append(child)
            return child
        finally:
            self._starting -= 1
            self._wake.set()

    def review(self) -> list[str]:
        """What has happened since the last review that the model or the user should know."""
        self._children = [child for child in self._children if not child.gone]
        self._set_aside(self._absent)
        if self._network:
            self._look_after_network(self._network)
            self._notes |= self._network.notes
            self._network.notes.clear()
        notes, self._notes = list(self._notes), {}
        return notes

    def names_hidden_path(self, output: str) -> bool:
        """A hidden folder looks empty, so a command only says that a file in it is missing."""
        named = (path for path in self._limits.hidden if f"{path}/" in output and os.path.isdir(path))
        return any(not bubblewrap.holds_something_needed(path, self._limits) for path in named)

    def sweep(self) -> None:
        """Undoes what background processes add to git. Other new settings may well be the user's."""
        if self._children:
            self._children = [child for child in self._children if not child.gone]
            self._set_aside([path for path in self._absent if self._limits.protected[path] in (HOOK, CONFIG)])

    async def _watch(self) -> None:
        while self._children or self._starting or not self._retired:
            if not self._children:
                await self._wake.wait()
                self._wake = anyio.Event()
                continue
            await anyio.sleep(WATCH_SECONDS)
            self.sweep()
            if self._covers and self._network and self._forker.alive:
                self._look_after_network(self._network)
                with suppress(Failure, OSError):  # The next command will report it.
                    await self._covers.refresh(self._limits, self._caller, [], scan=False)

    def _look_after_network(self, network: Network) -> None:
        if not self._starting and all(child.gone for child in self._children):
            network.withdraw_question()
        network.forward_servers()

    def _set_aside(self, paths: list[Path]) -> None:
        for path in filter(os.path.lexists, paths):
            what = self._limits.protected[path]
            made = next((each for each in reversed(path.parents) if each.is_symlink()), path)
            names = (made.with_name(f"{made.name}.set-aside-{number}") for number in itertools.count(1))
            aside = next(name for name in names if not os.path.lexists(name))
            try:
                made.rename(aside)
                outcome = f"it was renamed to {aside.name}"
            except OSError as error:
                outcome = f"it could not be renamed ({error.strerror}), so tell the user"
            self._notes[f"{path} is {what}, which a sandboxed command may not make: {outcome}."] = None


def _key(support: Support, limits: Limits) -> object:
    """All that cannot be changed in a running jail. Under Landlock, nothing can."""
    return support, (limits.writable, limits.hidden, limits.shown, limits.needed) if support.bwrap else limits


def _apart(store: Path, limits: Limits) -> bool:
    """An overlay around a writable folder would keep in memory what was meant for the disk."""
    return not nearest(store, limits.writable) and not bubblewrap.holds_something_needed(store, limits)


def _absent(limits: Limits, read_only: bool) -> list[Path]:
    """The protected paths that a command could make. What does not exist can have no mount."""
    inside = [path for path in limits.protected if nearest(path, limits.writable) and not read_only]
    present = [path for path in inside if os.path.lexists(path)]
    return [path for path in inside if not nearest(path, present)]


def _landlock_forker(limits: Limits, read_only: bool) -> Forker:
    whole = [] if read_only else [path for path in limits.writable if path in (limits.project, limits.git)]
    paths = {
        "own": [*whole, limits.tmp, limits.cache],
        "added": [] if read_only else limits.writable,
        "readable": [limits.project, limits.scratch, *limits.installation, *limits.shown],
        "hidden": limits.hidden,
        "protected": limits.protected,
    }
    arguments = {name: list(map(str, each)) for name, each in paths.items()}
    prelude = (
        f"from shadowd.shell.sandbox.landlock import confine; confine({landlock.abi()}, **{arguments!a})"
    )
    return Forker(forker_command(prelude), bubblewrap.helper_environment())


def _remove_covers(folder: Path) -> None:
    with suppress(OSError):
        (folder / "empty-0").rmdir()  # It cannot be listed.
    shutil.rmtree(folder, ignore_errors=True)
