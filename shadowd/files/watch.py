"""Learning from Linux's inotify which files have changed.

Elsewhere nothing can be watched, so every folder always counts as changed.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

from shadowd.files.filesystem import is_local

MAX_WATCHES = 100_000

_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
_EVENT = struct.Struct("iIII")
# MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF and MOVE_SELF.
_CHANGES = 0xFCE
_OVERFLOW, _DONT_FOLLOW = 0x4000, 0x2000000


def _watch_allowance() -> int:
    """At most half of the user's watches: their editor needs some too."""
    with suppress(OSError, ValueError), open("/proc/sys/fs/inotify/max_user_watches") as limit:
        return min(MAX_WATCHES, int(limit.read()) // 2)
    return MAX_WATCHES


class Watcher:
    """Watches single folders. `root` ends in a slash, as does each folder below it. The root itself is "".

    The kernel queues an event before the change's system call returns, so asking misses nothing.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._fd = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if _libc else -1
        self._allowance = _watch_allowance()
        self._folders: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._unwatched: set[str] = set()

    def watch(self, folder: str) -> bool:
        """Call it before each listing of the folder. One that cannot be watched always counts as changed.

        Returns whether the watch is new, so that a listing made before it may be out of date.
        """
        path, watch = (self._root + folder).rstrip("/") or "/", -1
        has_room = folder in self._watches or len(self._watches) < self._allowance
        if _libc and self._fd >= 0 and has_room and is_local(path):
            watch = _libc.inotify_add_watch(self._fd, os.fsencode(path), _CHANGES | _DONT_FOLLOW)
        is_new = watch != self._watches.get(folder)
        if is_new:
            self.forget(folder)
        if watch < 0:
            self._unwatched.add(folder)
        else:
            self._folders[watch], self._watches[folder] = folder, watch
        return is_new and watch >= 0

    def forget(self, folder: str) -> None:
        self._unwatched.discard(folder)
        watch = self._watches.pop(folder, -1)
        # A renamed folder's watch goes on under its new name.
        if _libc and self._folders.get(watch) == folder:
            del self._folders[watch]
            _libc.inotify_rm_watch(self._fd, watch)

    def changed(self) -> dict[str, set[str] | None]:
        """By folder, the names of the entries touched since the last call. None if it may be any of them."""
        changed: dict[str, set[str] | None] = dict.fromkeys(self._unwatched)
        for watch, mask, name in self._events():
            if mask & _OVERFLOW:
                changed |= dict.fromkeys(self._watches)
            elif (folder := self._folders.get(watch)) is None:
                continue
            elif not name:  # The folder itself was moved or deleted, or has a new mode.
                changed[folder] = None
            elif (names := changed.setdefault(folder, set())) is not None:
                names.add(name)
        return changed

    def close(self) -> None:
        """Gives back the watches, of which a user has only so many."""
        self._unwatched.update(self._watches)
        self._folders, self._watches = {}, {}
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            while self._watches and (events := os.read(self._fd, 1 << 16)):
                end = 0
                while end < len(events):
                    watch, mask, _, name_size = _EVENT.unpack_from(events, end)
                    end += _EVENT.size + name_size
                    yield watch, mask, os.fsdecode(events[end - name_size : end].rstrip(b"\0"))
