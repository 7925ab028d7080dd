"""Search by meaning for all of the daemon's projects. Import it through `semantic.meaning_for`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from shadowd.embeddings.engine import Engine, open_engine
from shadowd.embeddings.launch import Launch
from shadowd.errors import Failure
from shadowd.index.index import Index
from shadowd.runtime import Runtime
from shadowd.service import Caller
from shadowd.workspace.registry import MAX_OPEN_PROJECTS
from shadowd.workspace.semantic.fusion import Nearest
from shadowd.workspace.semantic.project_vectors import ProjectVectors

SEARCH_WAIT_SECONDS = 6.0


class Meaning:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._projects: dict[Index, ProjectVectors] = {}  # The one used longest ago comes first.

    def project(self, index: Index) -> ProjectVectors:
        known = self._projects.pop(index, None)
        self._projects[index] = known or ProjectVectors(self.engine, index)
        if len(self._projects) > MAX_OPEN_PROJECTS:
            self._projects.pop(next(iter(self._projects))).stop_filling()
        return self._projects[index]

    async def nearest(
        self, caller: Caller, launch: Launch, index: Index, query: str, within: str, limit: int
    ) -> Nearest:
        """If nothing is embedding the project, it starts that, and gives it what is left of its wait."""
        project, vector = self.project(index), None
        # A server that has kept one search waiting does not get to hold up the next.
        with anyio.move_on_after(SEARCH_WAIT_SECONDS - self.engine.embedder.busy_seconds):
            (vector,) = await self.engine.embedder.embed(launch, [launch.model.input.query(query)])
            if not project.filling:
                await project.start_filling(caller).wait()
        if vector is None:
            raise Failure(f"llama-server is starting, busy or hung: no answer in {SEARCH_WAIT_SECONDS:g} s")
        return await project.nearest(launch.model, vector, within, limit)

    async def stop(self) -> bool:
        """Ends all embedding and the server, and tells whether it was running."""
        running = self.engine.embedder.pid is not None
        for project in self._projects.values():
            project.stop_filling()
        await self.engine.embedder.stop()
        self.engine.release_memory()
        return running


@asynccontextmanager
async def open_meaning(runtime: Runtime) -> AsyncIterator[Meaning]:
    async with open_engine(runtime) as engine:
        yield Meaning(engine)
