import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shadow_client
from shadow_client import ShadowError, connect
from tests.support.cli import PROGRAM, Shadow
from tests.support.model_replies import call

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def environment(warm, monkeypatch):
    monkeypatch.setattr(os, "environ", warm.env)


@pytest.fixture
def python(warm):
    runner = Shadow(warm.profile, warm.cwd, Path(sys.executable))
    runner.env["PATH"] = f"{PROGRAM.parent}:{runner.env['PATH']}"
    yield runner
    runner.end_clients()


def test_the_manual_shows_the_examples_and_every_public_name():
    page = (DOCS / "hosts.md").read_text()
    shown = re.findall(r"```(?:python|typescript)\n(.*?)```", page, re.DOTALL)
    assert shown == [
        (DOCS / "examples" / name).read_text() for name in ("backend.py", "host.py", "host.mts", "editor.py")
    ]
    assert all(f"| `{name}" in page for name in shadow_client.__all__)


def test_the_example_host_reads_and_refuses_the_rest(python, model, project):
    (project / "a.txt").write_text("content\n")
    model.script([call("Read", file_path="a.txt"), call("Bash", command="ls")], "It says content.")
    assert python(DOCS / "examples/host.py", model.url, "fake", "What is in a.txt?").out == "It says content."
    read, refused = model.requests[1].result_texts
    assert ("content" in read, refused) == (True, "You may only read.")


def test_the_example_editor_finds_a_symbol_and_the_agents_changes(python, warm, run, model):
    model.script(call("Write", file_path="shapes.py", content="def area(): ...\n"), "ok")
    warm(*run, "--yes", "go")
    shown = python(DOCS / "examples/editor.py", "area").out
    assert shown == "shapes.py:1: function area\nchanged by the agent: shapes.py\n"


def test_threads_share_one_connection(environment, model, project):
    model.respond(lambda body: "ok" if len(body["messages"]) > 1 else call("Echo", said=body["model"]))
    turn = {"cwd": str(project), "endpoint": {"url": model.url}, "request": {"max_tokens": 9}}
    turn |= {
        "input": [{"type": "text", "text": "go"}],
        "host_tools": [{"name": "Echo", "input_schema": {"type": "object"}}],
    }
    names = [f"thread-{n}" for n in range(8)]
    with ThreadPoolExecutor(8) as threads, connect() as shadow:
        work = [
            threads.submit(shadow.call, "turn.start", turn | {"session": name, "model": name})
            for name in names
        ]
        ended = set()
        for event in shadow.events():
            if event.method == "tool.call":  # Long enough that no write sends it whole.
                reply = {"content": event.params["call"]["input"]["said"], "padding": "x" * 500_000}
                work.append(threads.submit(shadow.reply, event, reply))
            elif event.method == "turn.end" and len(ended := ended | {event.params["session"]}) == len(names):
                break
        assert not any(each.exception() for each in work)
    echoed = {request.body["model"]: request.result_texts for request in model.requests if request.results}
    assert echoed == {name: [name] for name in names}


def test_closing_ends_another_threads_events_and_later_calls(environment):
    with ThreadPoolExecutor(1) as threads:
        with connect() as shadow:
            events = threads.submit(list, shadow.events())
            with pytest.raises(ShadowError) as refusal:
                shadow.call("no.such")
        assert (events.result(60), refusal.value.code) == ([], "unknown_method")
    with pytest.raises(ShadowError, match="closed"):
        shadow.call("daemon.status")


def test_a_call_that_timed_out_does_not_get_in_the_way_of_the_next(environment):
    with connect(private=True) as shadow:
        os.kill(shadow.info["pid"], signal.SIGSTOP)
        with pytest.raises(ShadowError) as failure:
            shadow.call("tools.list", timeout=0.05)
        os.kill(shadow.info["pid"], signal.SIGCONT)
        assert (failure.value.code, shadow.call("daemon.status")["pid"]) == ("timeout", shadow.info["pid"])


def test_a_request_too_big_to_read_is_an_error_and_not_a_hang(environment):
    with connect() as shadow, pytest.raises(ShadowError, match="64 MB"):
        shadow.call("daemon.status", {"padding": "x" * 65 * 1024 * 1024})
