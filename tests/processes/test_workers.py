import os
import signal
import time

import pytest

from shadowd.processes.workers import WorkerLost
from tests.support.processes import alive, wait_until


async def test_a_worker_is_reused_and_passes_errors_back(runtime):
    pid = await runtime.workers.run(os.getpid)
    with pytest.raises(FileNotFoundError):
        await runtime.workers.run(os.stat, "/no/file")
    assert await runtime.workers.run(os.getpid) == pid != os.getpid()
    assert await runtime.workers.run(os.getcwd) == "/"


async def test_a_late_worker_is_killed(runtime):
    pid = await runtime.workers.run(os.getpid)
    with pytest.raises(WorkerLost, match=r"more than 0\.1 s"):
        await runtime.workers.run(time.sleep, 600, timeout=0.1)
    assert not alive(pid)


async def test_the_pool_survives_crashes_busy_and_idle(runtime):
    with pytest.raises(WorkerLost, match="code 134"):
        await runtime.workers.run(os.abort)
    pid = await runtime.workers.run(os.getpid)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert await runtime.workers.run(abs, -1) == 1
