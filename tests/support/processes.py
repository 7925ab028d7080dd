"""Watching processes that a test started."""

import time
from pathlib import Path

# Ways to leave a process behind. Each script prints its pid.
ESCAPES = {
    "ampersand": "sleep 600 & echo $!",
    "nohup": "nohup sleep 600 >/dev/null 2>&1 & echo $!",
    "setsid": "setsid bash -c 'echo $$; exec sleep 600' &",
    "double fork": "( ( setsid sleep 600 & echo $! ) & )",
    "trap": "bash -c 'trap \"\" TERM; echo $$; while :; do sleep 1; done' &",
    "job control": "set -m; sleep 600 & echo $!; disown",
    "stopped": "setsid bash -c 'echo $$; kill -STOP $$' &",
    "empty environment": "env -i setsid /bin/sleep 600 <&- >&- 2>&- & echo $!",
    "forks when told to end": "bash -c 'trap \"setsid sleep 600 &\" TERM; echo $$; sleep 600 & wait' &",
}


def alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False


def descendants(root: int) -> list[int]:
    children = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(stat.parent.name))
    found = children.pop(root, [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def wait_until(condition, seconds=20):
    """For what sends no event, such as the death of another process's child. Returns the true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value
