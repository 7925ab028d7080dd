"""All that the client needs of Linux, each with a plain POSIX fallback."""

import _socket
import os
import sys

_PR_SET_DUMPABLE = 4
_NAMESPACES = ("mnt", "net", "pid", "user", "ipc", "uts", "cgroup")
_CONFINEMENT = (b"CapEff:", b"CapBnd:", b"NoNewPrivs:", b"Seccomp")


def privileges() -> list[object]:
    """What decides what this process may see and do. A daemon serves only clients that match it."""
    root = os.stat("/")
    found: list[object] = [os.geteuid(), os.getegid(), sorted(os.getgroups()), root.st_dev, root.st_ino]
    try:
        with open("/proc/self/status", "rb") as status:
            found += [line for line in status if line.startswith(_CONFINEMENT)]
        for name in _NAMESPACES:
            found.append(os.readlink(f"/proc/self/ns/{name}"))
    except OSError:
        pass  # Not Linux, or a kernel without that namespace.
    return found


def hide_memory() -> None:
    """Keeps this process's environment, which holds the key, from the commands that it has run."""
    if sys.platform == "linux":
        import _ctypes  # `ctypes` takes five times as long to import.

        prctl = _ctypes.dlsym(_ctypes.dlopen(None, os.RTLD_LAZY), "prctl")  # type: ignore[arg-type]
        _ctypes.call_function(prctl, (_PR_SET_DUMPABLE, 0))


def peer_uid(connection: _socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)  # struct ucred
    else:
        credentials = connection.getsockopt(0, 1, 76)  # SOL_LOCAL, LOCAL_PEERCRED, struct xucred.
    return int.from_bytes(credentials[4:8], sys.byteorder)


def listener_pid(path: str) -> int | None:
    """The process behind a socket, even if it never answers. None if that cannot be told."""
    if sys.platform != "linux":
        return None
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
    try:
        connection.connect(path)
        return connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED) or None  # Its first field.
    except OSError:
        return None
    finally:
        connection.close()
