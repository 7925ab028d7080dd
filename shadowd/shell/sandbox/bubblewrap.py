"""Starts a forker inside bubblewrap. It is done once for a chat, so its commands cost no more than others."""

import marshal
import os
import shlex
import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path

import anyio

from shadowd.errors import Failure, explain
from shadowd.processes.children import Forker, Processes, forker_command, python_command
from shadowd.shell.sandbox import landlock
from shadowd.shell.sandbox.limits import TMP, Limits, nearest
from shadowd.shell.sandbox.mounts import Mount

Layout = dict[Path, list[str | Path]]  # For each mount point, the options that come before it.

START_SECONDS = 30
REPLACED = (TMP, Path("/run"))  # They are full of the sockets of the user's other programs.
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session", "--die-with-parent")
_CLOSED: list[str | Path] = ["--perms", "0111", "--tmpfs"]
_BASE: Layout = {Path("/"): ["--ro-bind", "/"], Path("/dev"): ["--dev"], Path("/proc"): ["--proc"]}


def helper_environment() -> dict[str, str]:
    """What Python needs to start. Commands can read their forker's environment."""
    return {
        name: os.environ[name]
        for name in ("LD_LIBRARY_PATH", "LC_ALL", "LC_CTYPE", "LANG")
        if name in os.environ
    }


async def start_forker(bwrap: Sequence[str], layout: Layout, tmp: Path) -> tuple[Forker, socket.socket]:
    """The forker, once it answers, and a socket that lists the listeners in its network."""
    prelude = f"from shadowd.shell.sandbox.landlock import close_outer_sockets as close; close({str(tmp)!a})"
    command = forker_command(prelude if landlock.abi() >= landlock.SOCKETS_ABI else "")
    # Neither goes on bubblewrap's command line, where a `pkill -f` of "python" or the project would match.
    env = helper_environment() | {"START": f"exec {shlex.join(command)}"}
    mounts = sorted((_BASE | layout).items())  # An outer one comes before those inside it.
    words = [*_ISOLATION, *bwrap[1:], *(word for path, before in mounts for word in (*before, path))]
    words += [word for path, before in mounts if before == _CLOSED for word in ("--remount-ro", path)]
    with tempfile.TemporaryFile() as options:
        options.write(b"".join(os.fsencode(word) + b"\0" for word in words))
        options.seek(0)
        argv = [bwrap[0], "--args", str(options.fileno()), "/bin/sh", "-c", 'eval "$START"']
        forker = Forker(argv, env, [options.fileno()])
    try:
        with anyio.fail_after(START_SECONDS):
            return forker, await forker.new_socket(b"N")
    except BaseException as error:
        forker.close()
        if isinstance(error, OSError):
            raise Failure(
                f"bubblewrap did not start: {error.args[0] if error.args else explain(error)}"
            ) from None
        raise


def layout(limits: Limits, read_only: bool) -> Layout:
    """The mounts that never change."""
    assert limits.scratch and limits.tmp
    closed = [path for path in limits.hidden if holds_something_needed(path, limits) and path.is_dir()]
    installation = limits.installation
    mounts: Layout = {TMP: ["--bind", limits.tmp], Path("/run"): ["--tmpfs"]}
    for path in sorted({*limits.needed, *installation}):
        covered = nearest(path, (*REPLACED, *closed)) > nearest(
            path, (*limits.writable, *mounts.keys() - REPLACED)
        )
        if covered and (path in installation or not nearest(path, limits.hidden)):
            mounts[path] = ["--ro-bind-try", path]
    mounts |= dict.fromkeys(closed, _CLOSED)
    mounts |= {path: ["--ro-bind-try" if read_only else "--bind-try", path] for path in limits.writable}
    mounts |= {limits.scratch: ["--ro-bind", limits.scratch]}
    mounts |= {path: ["--bind", path] for path in (limits.tmp, limits.cache)}
    for path in mounts:  # bubblewrap makes these folders, and must not follow a link that a command has left.
        for each in reversed((path, *path.parents)):
            if TMP in each.parents and (stub := limits.tmp / each.relative_to(TMP)).is_symlink():
                stub.unlink()
    return mounts


def holds_something_needed(folder: Path, limits: Limits) -> bool:
    """Such a hidden folder is emptied at the start, and what is needed is mounted back into it."""
    return any(nearest(path, [folder]) for path in (*limits.opened, *limits.installation))


async def add_mounts(processes: Processes, forker: Forker, mounts: list[Mount], list_file: Path) -> None:
    list_file.write_bytes(marshal.dumps(mounts))
    code = f"from shadowd.shell.sandbox.mounts import mount_all; mount_all({forker.pid}, sys.argv[2])"
    argv = [*python_command(code), str(list_file)]
    done = await processes.run(
        argv, cwd=Path("/"), env=helper_environment(), timeout=START_SECONDS, max_bytes=10_000
    )
    if done.exit_code:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"code {done.exit_code}"
        raise Failure(f"the sandbox could not protect a path: {cause}")
