"""Which sandbox this machine can run, what it leaves open, and how that is told to people and models."""

import math
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Literal

import anyio
from pydantic import Field

from shadowd.errors import Failure, explain
from shadowd.files.project import find_program, project_root
from shadowd.service import Caller
from shadowd.shell.sandbox import landlock
from shadowd.shell.sandbox.bubblewrap import add_mounts, start_forker
from shadowd.shell.sandbox.limits import Limits, load_limits
from shadowd.validation import OsText, Schema

Level = Literal["bubblewrap", "landlock", "none"]

RETRY_SECONDS = 30  # After bubblewrap has failed, since the user may be following the advice.
_INSTALL = "Install bubblewrap: `apt install bubblewrap`, or your package manager's equivalent."
_PERMIT = (
    "Let bubblewrap make user namespaces: on Ubuntu, load AppArmor's `bwrap-userns-restrict` profile; "
    "Docker's default seccomp profile forbids them."
)
_LANDLOCK_GAPS = (
    "secret files, git's hooks and settings inside the project are not protected",
    "there is no network: no loopback for servers, and no proxy for `sandbox.network`",
    "commands can change the modes of files anywhere, and use /dev/shm and the user's terminals",
)


class Support(Schema):
    """The best sandbox that runs here."""

    level: Level
    gaps: tuple[str, ...] = ()
    advice: OsText = ""  # Why it is not bubblewrap, and the remedy.
    bwrap: tuple[OsText, ...] = Field(default=(), exclude=True)  # The program and its newer options.


_probed: dict[tuple[str, Path], tuple[Support, float]] = {}


async def support(caller: Caller, project: Path | None = None) -> Support:
    """Found by starting a sandbox, since an installed bubblewrap is often not allowed to run."""
    env, project = caller.client.env, project or project_root(caller.cwd)
    key = (env.get("PATH", ""), project)
    if key not in _probed or time.monotonic() > _probed[key][1]:
        bwrap = find_program("bwrap", env, project)
        known = (each for each, _ in _probed.values() if each.bwrap[:1] == (str(bwrap),))
        found = next(known, None) or await _probe(bwrap, caller)
        _probed[key] = found, math.inf if found.bwrap else time.monotonic() + RETRY_SECONDS
    return _probed[key][0]


async def require_sandbox(caller: Caller, read_only: bool = False, limits: Limits | None = None) -> Support:
    """Raises Failure unless commands can be confined to this project."""
    limits = limits or await load_limits(caller)
    project = limits.project
    if limits.holds_home and not read_only:
        raise Failure(f"{project} is too wide to be a sandbox's project. Change to a project's own folder.")
    found = await support(caller, project)
    if found.level == "none":
        raise Failure(f"No sandbox can run here, so commands cannot be confined. {found.advice}")
    return found


async def describe(caller: Caller, read_only: bool) -> str:
    """For the model."""
    level, section = (await support(caller)).level, caller.runtime.settings().sandbox
    if level == "none":
        return "There is no sandbox on this machine."
    places = [] if read_only else ["the project", *section.write]
    lines = [
        f"Commands run in a sandbox, and can write only in {', '.join([*places, '$TMPDIR'])} and caches."
    ]
    if level == "landlock":
        lines.append("They cannot read credentials, and have no network, not even loopback.")
    else:
        hosts = ", ".join(section.network) or "no host"
        lines += [
            "Credentials and secret files such as .env are hidden, and git's hooks and config are read-only.",
            f"The network is closed but for an HTTP proxy, which allows {hosts} and asks about others.",
            "A server that you start is reachable on localhost, by later commands and by the user.",
        ]
    return " ".join(
        [*lines, "If a command must do more, give Bash `outside_sandbox: true`, which asks the user."]
    )


async def _probe(bwrap: Path | None, caller: Caller) -> Support:
    advice = f"bwrap is not on PATH. {_INSTALL}"
    if bwrap:
        try:
            return await _try_bubblewrap(bwrap, caller)
        except (Failure, OSError) as error:
            advice = f"{bwrap} does not work here ({explain(error)}). {_PERMIT}"
    if (version := landlock.abi()) < landlock.MIN_ABI:
        gap = "commands cannot be confined, so `auto` mode is refused"
        return Support(level="none", gaps=(gap,), advice=f"{advice} Landlock, the fallback, needs Linux 6.2.")
    signals = ("commands can signal the user's other processes",) * (version < landlock.SCOPES_ABI)
    return Support(level="landlock", gaps=_LANDLOCK_GAPS + signals, advice=advice)


async def _try_bubblewrap(bwrap: Path, caller: Caller) -> Support:
    processes = caller.runtime.processes
    usage = await processes.run([bwrap, "--help"], cwd=Path("/"), env={}, timeout=10, max_bytes=100_000)
    command = (str(bwrap), *["--disable-userns"] * (b"--disable-userns" in usage.stdout))
    forker, listeners = await start_forker(
        command, {Path("/dev/shm"): ["--perms", "0700", "--tmpfs"]}, Path("/dev/shm")
    )
    with (
        closing(forker),
        listeners,
        tempfile.NamedTemporaryFile() as list_file,
        anyio.CancelScope(shield=True),
    ):
        await add_mounts(processes, forker, [("protect", b"/dev/shm", b"")], Path(list_file.name))
    late_sockets = "a socket file outside /run and /tmp is closed only from the next look for secret files"
    return Support(
        level="bubblewrap", gaps=(late_sockets,) * (landlock.abi() < landlock.SOCKETS_ABI), bwrap=command
    )
