"""All that the daemon needs of Linux, each with a plain POSIX fallback. Standard library only."""

import ctypes
import os
import socket
import struct
import sys
from contextlib import suppress

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant that loses its own, as after a double fork."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def hide_memory() -> None:
    """Keeps this process's memory and environment out of `/proc` and core dumps."""
    _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def descendants(sparing: frozenset[int] = frozenset()) -> list[int]:
    """Every process below this one, but for the trees of `sparing`. Empty without `/proc`."""
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        if name.isdigit() and int(name) not in sparing:
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                parent = file.read().rpartition(b")")[2].split()[1]
                children.setdefault(int(parent), []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def peer_uid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    else:
        credentials = connection.getsockopt(0, 1, 76)  # SOL_LOCAL, LOCAL_PEERCRED, struct xucred.
    return int(struct.unpack_from("iI", credentials)[1])
