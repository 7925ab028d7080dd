"""The manual's web backend, killed in mid-turn."""

import itertools
import json
import random
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.model_replies import call

EXAMPLE = Path(__file__).parents[2] / "docs/examples/backend.py"
KILLS = 30


class Backend:
    """The example under uvicorn. The listening socket is ours, so a request waits out a restart."""

    def __init__(self, shadow):
        self._shadow, self._socket = shadow, socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._http = httpx.Client(base_url=url, timeout=60, trust_env=False, headers={"connection": "close"})
        self._start()

    def _start(self):
        words = f"-m uvicorn backend:app --log-level error --fd {self._socket.fileno()} --app-dir".split()
        self._process = subprocess.Popen(
            [sys.executable, *words, EXAMPLE.parent],
            env=self._shadow.env,
            cwd=self._shadow.cwd,
            pass_fds=[self._socket.fileno()],
        )

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.kill()
        self._start()

    def close(self):
        self.kill()
        self._http.close()
        self._socket.close()

    def events(self, chat, **query):
        with self._http.stream("POST", f"/chats/{chat}", params=query) as response:
            yield from map(json.loads, response.raise_for_status().iter_lines())

    def answer(self, chat, question, allow):
        url = f"/chats/{chat}/calls/{question['params']['call']['id']}"
        self._http.post(url, params={"allow": allow}).raise_for_status()


@pytest.fixture
def backend(configured):
    with closing(Backend(configured)) as started:
        yield started


def agent(body):
    """Two commands, one that is to be refused, and the host's tool. The prompt names the file to write."""
    name = body["messages"][0]["content"][-1]["text"]
    steps = [
        ["Looking.", call("Bash", command=f"echo one >> {name}; sleep 0.03; echo out")],
        [call("stock", item="apples"), call("Bash", command=f"echo refused >> {name}")],
        call("Bash", command=f"echo two >> {name}"),
        "There are three apples.",
    ]
    return steps[len(body["messages"]) // 2]


def follow(backend, chat, kill_after=None, delay=0.0):
    """As a browser would. Returns the numbered events that it got."""
    seen, query, lines = [], {"prompt": chat}, itertools.count()
    while not seen or seen[-1]["method"] != "turn.end":
        with suppress(httpx.TransportError), closing(backend.events(chat, **query)) as events:
            for event in events:
                if "event" in event:
                    seen.append(event)
                elif event["method"] == "tool.check":
                    backend.answer(chat, event, "refused" not in event["params"]["call"]["input"]["command"])
                if next(lines) == kill_after:
                    time.sleep(delay)
                    backend.restart()
                    break
        query = {"after": seen[-1]["event"]}
    return seen


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 30


def test_killed_at_any_moment_the_turn_finishes_and_nothing_happens_twice(backend, model, project):
    model.respond(agent)
    moments, length = random.Random(19), len(follow(backend, "undisturbed"))
    for number in range(KILLS):
        chat = f"chat-{number}"
        seen = follow(backend, chat, kill_after=moments.randrange(length - 1), delay=moments.random() / 100)
        assert seen[-1]["params"]["reason"] == "done"
        assert seen == [event for event in backend.events(chat) if "event" in event]
        assert (project / chat).read_text() == "one\ntwo\n"
        assert model.requests[-2].result_texts[0] == "3"
    assert len(model.requests) == 4 * (KILLS + 1)
