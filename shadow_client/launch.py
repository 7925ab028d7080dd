"""Starts a daemon: the user's shared one, detached, or a private one on a pair of pipes."""

import fcntl
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from shadow_client.errors import ShadowError
from shadow_client.paths import DAEMON_COMMAND, daemon_environment
from shadow_client.transport import Transport

START_SECONDS = 60
EXIT_SECONDS = 5
POLL_SECONDS = 0.01
STDERR_TAIL_BYTES = 500


class PrivateDaemon(Transport):
    """The pipes to a daemon of our own, which exits when they close."""

    def __init__(self, env: Mapping[str, str]) -> None:
        (its_input, outgoing), (incoming, its_output) = os.pipe(), os.pipe()
        super().__init__(incoming, outgoing)
        try:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = _spawn([], env, its_input, its_output, self._errors.fileno())
        except OSError as error:
            super().close()
            raise ShadowError(f"could not start a daemon: {error}", "no_daemon") from None
        finally:
            os.close(its_input)
            os.close(its_output)

    def stderr_tail(self) -> str:
        return ("" if self._errors.closed else _last_line(self._errors.fileno())) or "it gave no reason"

    def close(self) -> None:
        super().close()
        self._errors.close()
        try:
            self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def start_shared(path: str, env: Mapping[str, str], dial: Callable[[str], Transport | None]) -> Transport:
    """Returns a transport to the daemon at `path`, whether this client or another started it.

    The daemon's own lock ensures that there is one. The lock here spares twenty clients twenty interpreters.
    """
    deadline = time.monotonic() + START_SECONDS
    process: subprocess.Popen[bytes] | None = None
    with (
        open(f"{path}.start", "ab", opener=_owner_only) as lock,
        open(f"{path}.log", "a+b", opener=_owner_only) as log,
    ):
        while True:
            our_turn = try_lock(lock.fileno())
            if transport := dial(path):
                return transport
            if time.monotonic() > deadline or (process and process.returncode):
                reason = _last_line(log.fileno()) or "it gave no reason"
                raise ShadowError(
                    f"the daemon did not start ({reason}); see {path}.log, or use --no-daemon", "no_daemon"
                )
            # It exits with 0 if the daemon before it, though no longer listening, has not yet left.
            if our_turn and (process is None or process.returncode == 0):
                nothing = subprocess.DEVNULL
                process = _spawn(["--socket", path], env, nothing, nothing, log.fileno())
                threading.Thread(target=process.wait, name="shadowd-reaper", daemon=True).start()
            time.sleep(POLL_SECONDS)


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _spawn(
    arguments: list[str], env: Mapping[str, str], stdin: int, stdout: int, stderr: int
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*DAEMON_COMMAND, *arguments],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        cwd="/",
        env=daemon_environment(env),
        start_new_session=True,  # Ctrl-C is for the client, which then stops its work in order.
    )


def try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _last_line(descriptor: int) -> str:
    start = max(0, os.fstat(descriptor).st_size - STDERR_TAIL_BYTES)
    return os.pread(descriptor, STDERR_TAIL_BYTES, start).decode(errors="replace").strip().rpartition("\n")[2]
