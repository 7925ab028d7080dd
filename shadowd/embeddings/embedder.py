"""The daemon's one embedding server: started on demand, replaced when it fails, stopped when idle."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import anyio

from shadowd.embeddings.launch import LlamaLaunch
from shadowd.embeddings.server import LlamaServer, open_server
from shadowd.errors import Failure, explain
from shadowd.processes.children import Processes

IDLE_SECONDS = 300.0
MAX_PAUSE_SECONDS = 300.0
# One crash is forgiven at once. Each further failure in a row doubles the pause before the next start.
FREE_FAILURES = 1


@dataclass
class _Request:
    """Texts waiting for their vectors."""

    launch: LlamaLaunch
    texts: Sequence[str]
    answered: anyio.Event = field(default_factory=anyio.Event)
    outcome: list[bytes] | Failure = field(default_factory=lambda: Failure("llama-server was stopped"))


class Embedder:
    """A queue of texts to embed. `run` works it off, so a caller that gives up cannot hide a hung server."""

    def __init__(self, processes: Processes, on_idle: Callable[[], None]) -> None:
        self.last_error: str | None = None
        self.gpu_error: str | None = None  # Why the CPU is used, if the start with GPU layers failed.
        self._processes, self._on_idle = processes, on_idle
        self._submit, self._requests = anyio.create_memory_object_stream[_Request]()
        self._launch: LlamaLaunch | None = None
        self._server: LlamaServer | None = None
        self._current: _Request | None = None
        self._busy_since = math.inf
        self._failures, self._paused_until = 0, -math.inf
        self._serving, self._stopped = anyio.CancelScope(), anyio.Event()

    @property
    def pid(self) -> int | None:
        return self._server.child.pid if self._server and not self._server.ended.is_set() else None

    @property
    def busy_seconds(self) -> float:
        """How long the request in hand has taken so far."""
        return max(anyio.current_time() - self._busy_since, 0)

    async def embed(self, launch: LlamaLaunch, texts: Sequence[str]) -> list[bytes]:
        request = _Request(launch, texts)
        await self._submit.send(request)
        await request.answered.wait()
        if isinstance(request.outcome, Failure):
            raise request.outcome
        return request.outcome

    async def stop(self) -> None:
        """Ends the server and forgets its failures. The next request starts a new one."""
        self._serving.cancel()
        await self._stopped.wait()
        self._forget_failures()

    async def run(self) -> None:
        with self._submit, self._requests:
            while True:
                outcome = None
                try:
                    with self._serving:
                        await self._serve_until_idle()
                except Exception as error:
                    outcome = self._note_failure(error)
                finally:
                    self._server = None
                    self._stopped.set()
                    self._serving, self._stopped = anyio.CancelScope(), anyio.Event()
                    self._answer(outcome)

    async def _serve_until_idle(self) -> None:
        async with AsyncExitStack() as running:
            while request := await self._next_request():
                if request.launch != self._launch:
                    self._forget_failures()
                    self._launch, self._server = request.launch, None
                if (pause := self._paused_until - anyio.current_time()) > 0:
                    self._answer(Failure(f"{self.last_error}; it is tried again in {math.ceil(pause)} s"))
                    continue
                if self._server is None or self._server.ended.is_set():
                    await running.aclose()
                    self._server = await running.enter_async_context(self._start(request.launch))
                self._answer(await self._server.embed(request.texts))
                self._failures, self.last_error = 0, None
        self._launch = None
        self._on_idle()

    async def _next_request(self) -> _Request | None:
        """None once it has been idle for long enough. With nothing to release, it waits without a timer."""
        with anyio.move_on_after(IDLE_SECONDS if self._launch else None):
            self._current = await self._requests.receive()
            self._busy_since = anyio.current_time()
        return self._current

    @asynccontextmanager
    async def _start(self, launch: LlamaLaunch) -> AsyncIterator[LlamaServer]:
        async with AsyncExitStack() as stack:
            gpu_error = None
            try:
                server = await stack.enter_async_context(open_server(self._processes, launch, gpu=True))
            except Exception as error:
                gpu_error = explain(error)
                server = await stack.enter_async_context(open_server(self._processes, launch, gpu=False))
            self.gpu_error = gpu_error
            yield server

    def _answer(self, outcome: list[bytes] | Failure | None) -> None:
        if self._current:
            if outcome is not None:
                self._current.outcome = outcome
            self._current.answered.set()
        self._current, self._busy_since = None, math.inf

    def _note_failure(self, error: Exception) -> Failure:
        self._failures += 1
        if self._failures > FREE_FAILURES:
            pause = min(2 ** (self._failures - FREE_FAILURES), MAX_PAUSE_SECONDS)
            self._paused_until = anyio.current_time() + pause
        self.last_error = explain(error)
        return Failure(self.last_error)

    def _forget_failures(self) -> None:
        self._failures, self._paused_until = 0, -math.inf
        self.last_error = self.gpu_error = None
