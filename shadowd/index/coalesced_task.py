"""Work that many callers wait for and none of them owns."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from shadowd.runtime import Runtime


@dataclass
class Run:
    """One run of the work, which can be waited for."""

    done: anyio.Event = field(default_factory=anyio.Event)
    error: Exception | None = None

    async def wait(self) -> None:
        await self.done.wait()
        if self.error:
            raise self.error

    async def ends_within(self, seconds: float) -> bool:
        with anyio.move_on_after(seconds):
            await self.wait()
            return True
        return False


class CoalescedTask:
    """Background work whose requests are merged, one run at a time. Ceasing to wait does not cancel it."""

    def __init__(self, runtime: Runtime, work: Callable[[], Awaitable[None]]) -> None:
        self._runtime, self._work = runtime, work
        self._running = anyio.Lock(fast_acquire=True)
        self._current: Run | None = None
        self._next: Run | None = None

    @property
    def busy(self) -> bool:
        return bool(self._current or self._next)

    def start(self) -> Run:
        """Asks for a run that begins after this call. Callers who come before it begins share it."""
        if self._next is None:
            self._next = Run()
            self._runtime.start_soon(self._perform, self._next)
        return self._next

    async def run(self) -> None:
        await self.start().wait()

    async def join(self) -> None:
        """Waits for the run under way if there is one, and else for a new one."""
        await (self._current or self.start()).wait()

    def release_waiters(self) -> None:
        """For a long run that has got somewhere: those who wait for it go on, as if it had ended."""
        if self._current:
            self._current.done.set()
            self._current = Run()

    async def _perform(self, run: Run) -> None:
        async with self._running:
            self._current, self._next = run, None
            try:
                await self._work()
            except Exception as error:
                self._current.error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            finally:
                self._current.done.set()
                self._current = None
