import json
import sys

import pytest

from tests.support.language_servers import FAULTY_SERVER, Agent


@pytest.fixture
def agent(runtime, project):
    agent = Agent(runtime, project)
    agent.configure(diagnostics_wait_ms=30_000)
    return agent


class Faulty:
    """Puts the faulty server in place of the real ones, and shows what happened to it."""

    def __init__(self, agent, folder):
        self._agent, self.folder = agent, folder

    def __call__(self, fault, **settings):
        server = {"command": sys.executable, "args": [str(FAULTY_SERVER), fault, str(self.folder)]}
        servers = dict.fromkeys(("python", "go", "c"), server)
        self._agent.configure(servers=servers, **{"diagnostics_wait_ms": 30_000} | settings)

    def pids(self):
        return [int(line) for line in self._lines("pids")]

    def received(self, method=None):
        return [
            message for message in map(json.loads, self._lines("received")) if message.get("method") == method
        ]

    def _lines(self, name):
        file = self.folder / name
        return file.read_text().split("\n")[:-1] if file.exists() else []


@pytest.fixture
def faulty(agent, tmp_path_factory):
    return Faulty(agent, tmp_path_factory.mktemp("faulty"))
