"""`python -m shadowd [--socket PATH]`: the daemon, on stdio or on a Unix socket."""

import fcntl
import gc
import logging
import os
import resource
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shadowd.config.folders import Folders
from shadowd.processes.platform import hide_memory

MAX_LOG_BYTES = 1024 * 1024
WANTED_DESCRIPTORS = 65_536
HANDOVER_SECONDS = 10  # How long a daemon that is on its way out may keep the lock.
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


def main() -> None:
    hide_memory()
    match sys.argv[1:]:
        case []:
            logging.basicConfig(format=LOG_FORMAT)
            _run(None)
        case ["--socket", path]:
            with _claimed(os.path.abspath(path)) as listener:
                _log_to(f"{path}.log")
                _run(listener)
        case _:
            sys.exit("usage: python -m shadowd [--socket PATH]")


@contextmanager
def _claimed(path: str) -> Iterator[socket.socket]:
    """Listens on `path`, or exits if another daemon does. Clients can connect while the rest is imported."""
    lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + HANDOVER_SECONDS
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                sys.exit(0)
        if time.monotonic() > deadline:
            sys.exit(f"Another daemon holds {path}.lock and does not answer. End it, then try again.")
        time.sleep(0.02)
    with suppress(FileNotFoundError):
        os.unlink(path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen(socket.SOMAXCONN)
        try:
            yield listener
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)


def _log_to(path: str) -> None:
    from logging.handlers import RotatingFileHandler

    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    handler = RotatingFileHandler(path, maxBytes=MAX_LOG_BYTES, backupCount=1, errors="backslashreplace")
    logging.basicConfig(format=LOG_FORMAT, handlers=[handler])


def _run(listener: socket.socket | None) -> None:
    folders = Folders.from_env(os.environ)
    os.chdir("/")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, WANTED_DESCRIPTORS)), hard))
    # Where rich and click happen to be installed, httpx would import them for its own command line.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    gc.disable()  # Imports make no garbage, and frozen objects are never scanned again.
    import anyio

    from shadowd.server.transports import serve

    gc.freeze()
    gc.enable()
    anyio.run(serve, folders, listener)


if __name__ == "__main__":
    main()
