"""The keeper: a small parent for each child, which ends the child's whole tree when the daemon lets go.

A process group misses `setsid` and double forks, and a daemon killed with -9 cleans up nothing. A keeper
adopts every orphan below it and holds a socket from the daemon. When that socket closes, for any reason,
it kills them all. Keepers are forked from one long-lived process, since a fresh Python costs 20 ms, and one
ahead of need, since even a fork costs as much as a short command.

On a keeper's socket the daemon sends a marshalled `(argv, cwd, env, umask)`, then one byte for each TERM
that it wants. The keeper sends the pid (or a negative errno) and later the exit code, as `REPORT`s, and
closes the socket once no descendant is left.
"""

import marshal
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress

from shadowd.processes.platform import adopt_orphans, descendants

REPORT = struct.Struct("i")
NONE_LEFT = 0x100  # Added to the exit code of a process that leaves no descendant.
KILL_PATIENCE_SECONDS = 5  # A process of another user, or one stuck in the kernel, cannot be killed.
_SHRUGGED_OFF = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_RESTORED_FOR_CHILDREN = (*_SHRUGGED_OFF, signal.SIGPIPE, signal.SIGXFSZ)


def main() -> None:
    """Hands each set of descriptors that arrives on standard input to a keeper of its own."""
    for number in _SHRUGGED_OFF:
        signal.signal(number, signal.SIG_IGN)
    adopt_orphans()
    daemon, deaths = socket.socket(fileno=0), _watch_deaths()
    keepers: set[int] = set()
    spare = _fork_keeper(keepers)
    while True:
        ready = select.select([daemon.fileno(), deaths], [], [])[0]
        if deaths in ready:
            os.read(deaths, 4096)
            dead = _reap()[0]
            keepers -= dead.keys()
            if any(dead.values()):  # A keeper was killed, and its tree has fallen to us.
                _signal_all(descendants(sparing=frozenset(keepers)), signal.SIGKILL)
        if daemon.fileno() in ready:
            message, fds, _, _ = socket.recv_fds(daemon, 1, 4)
            if not message:
                return
            # With no room for a process both tries fail, and the daemon sees its socket close.
            if not _hand_over(fds, spare):
                _hand_over(fds, _fork_keeper(keepers, unwanted=fds))
            for fd in fds:
                os.close(fd)
            spare = _fork_keeper(keepers)


def _hand_over(fds: list[int], keeper: socket.socket) -> bool:
    with keeper, suppress(OSError):
        return socket.send_fds(keeper, [b"K"], fds) > 0
    return False


def _fork_keeper(keepers: set[int], unwanted: list[int] | None = None) -> socket.socket:
    """A socket to a new keeper, which waits there for its descriptors."""
    ours, theirs = socket.socketpair()
    with theirs, suppress(OSError):
        if pid := os.fork():
            keepers.add(pid)
            return ours
        try:
            ours.close()
            for fd in unwanted or ():
                os.close(fd)
            os.dup2(1, 0)  # The daemon must see its socket close if the forking process dies.
            adopt_orphans()
            deaths = _watch_deaths()
            fds = socket.recv_fds(theirs, 1, 4)[1]
            for fd in fds:
                os.set_inheritable(fd, False)
            if fds:
                _keep(socket.socket(fileno=fds[0]), fds[1:], deaths)
        finally:
            os._exit(0)
    return ours


def _keep(daemon: socket.socket, stdio: list[int], deaths: int) -> None:
    (size,) = REPORT.unpack(daemon.recv(REPORT.size, socket.MSG_WAITALL))
    try:
        pid = _spawn(stdio, *marshal.loads(daemon.recv(size, socket.MSG_WAITALL)))
    except OSError as error:
        daemon.sendall(REPORT.pack(-(error.errno or 1)))
        return

    def reap() -> bool:
        dead, any_left = _reap()
        if pid in dead:
            with suppress(OSError):
                daemon.sendall(REPORT.pack(dead[pid] if any_left else dead[pid] | NONE_LEFT))
        return any_left

    with suppress(OSError):
        daemon.sendall(REPORT.pack(pid))
        while reap():
            if deaths in select.select([daemon.fileno(), deaths], [], [])[0]:
                os.read(deaths, 4096)
            elif daemon.recv(1):
                # A stopped process acts on TERM only once it runs again.
                _signal_all(descendants() or [-pid], signal.SIGTERM, signal.SIGCONT)
            else:
                break
    deadline = time.monotonic() + KILL_PATIENCE_SECONDS
    while reap() and time.monotonic() < deadline:
        _signal_all(descendants() or [-pid], signal.SIGKILL)
        time.sleep(0.001)
    daemon.close()


def _spawn(stdio: list[int], argv: list[str], cwd: str, env: dict[str, str], umask: int) -> int:
    os.chdir(cwd)
    os.umask(umask)
    redirections = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(stdio)]
    pid = os.posix_spawn(
        argv[0], argv, env, file_actions=redirections, setsid=True, setsigdef=_RESTORED_FOR_CHILDREN
    )
    for fd in stdio:
        os.close(fd)
    return pid


def _watch_deaths() -> int:
    """A descriptor that becomes readable when a child dies."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return readable


def _reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have died, as a shell gives them, and whether any child is left."""
    dead: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return dead, False
        if not pid:
            return dead, True
        code = os.waitstatus_to_exitcode(status)
        dead[pid] = code if code >= 0 else 128 - code


def _signal_all(pids: list[int], *signals: int) -> None:
    for number in signals:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, number)
