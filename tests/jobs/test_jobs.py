import json
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from shadow_client import ShadowError, connect
from shadowd.errors import Failure
from shadowd.jobs import store
from shadowd.jobs.services import LIST, RUN
from shadowd.project.survey import detect_test_command
from shadowd.shell.launch import KEPT_CHARS
from tests.support.model_replies import Gate, Reply, call
from tests.support.processes import alive, wait_until
from tests.support.projects import make_files

NPM = json.dumps({"scripts": {"test": "echo from npm"}})
# Leaves a grandchild in a session of its own, and names it in the file `pid`.
LINGER = "setsid sleep 600 & echo $! > pid.new; mv pid.new pid; wait"


class Host:
    """A protocol client with a daemon of its own, so `shadow jobs` has only the database to meet it in."""

    def __init__(self, profile, project):
        self.connection, self._project = connect(private=True, profile=profile), project

    def __call__(self, method, **params):
        return self.connection.call(f"job.{method}", {"cwd": str(self._project), **params})["data"]

    def state(self, job):
        return self("get", job_id=job["job_id"])["state"]

    def start(self, command, **params):
        job = self("submit", command=command, **params)
        self("decide", approval_id=job["approval_id"], decision="approve")
        return job

    def outcome(self, job):
        return wait_until(lambda: self("get", job_id=job["job_id"]).get("result"))["command"]


@pytest.fixture
def host(profile, project):
    (profile / "config.yaml").write_text(f"trusted_workspaces: [{project}]\ntool_timeout_seconds: 300")
    host = Host(profile, project)
    with host.connection:
        yield host


def lingering(project):
    wait_until((project / "pid").exists)
    return int((project / "pid").read_text())


def test_a_typed_command_streams_exits_as_it_did_and_is_remembered(shadow, project):
    os.mkfifo(project / "gate")
    running = shadow.start("test", "echo early; cat gate; echo $MINE >&2; exit 3", env={"MINE": "mine"})
    assert running.stdout.readline() == b"early\n"
    (project / "gate").write_text("")
    assert "mine\n" in shadow.finish(running, code=3).err

    assert shadow.json("test", "--", "printf", "%s$ANTHROPIC_API_KEY", "a b")["stdout"].startswith("a b$")
    assert shadow.json("test", "echo -n $ANTHROPIC_API_KEY") == {
        "command": "echo -n $ANTHROPIC_API_KEY",
        "stdout": "",
        "stderr": "",
        "exit_code": 0,
        "timed_out": False,
        "truncated": False,
        "success": True,
        "error": None,
    }
    shadow("daemon", "stop")
    jobs = shadow.json("jobs")["jobs"]
    assert [job["state"] for job in jobs] == ["succeeded", "succeeded", "failed"]
    assert "early" in shadow("jobs", "show", jobs[-1]["job_id"]).out


def test_a_detected_command_runs_in_its_own_folder(shadow, project):
    make_files(project, {"web/package.json": NPM})
    assert "from npm" in shadow("test").out


def test_ctrl_c_and_a_timeout_each_end_every_process(shadow, project):
    running = shadow.start("test", LINGER)
    pid = lingering(project)
    running.send_signal(signal.SIGINT)
    shadow.finish(running, code=130)
    assert not alive(pid)

    outcome = shadow.json("test", "--timeout", "1", f"trap 'exit 0' TERM; {LINGER}", code=124)
    assert outcome["timed_out"] and not outcome["success"] and not alive(lingering(project))
    assert [job["state"] for job in shadow.json("jobs")["jobs"]] == ["failed", "cancelled"]


def test_a_submitted_job_runs_only_once_a_person_approves_what_it_shows(shadow, host, project):
    approved, denied = (host("submit", command=f"touch {name}") for name in ("yes", "no\r# harmless"))
    shadow("test", "true")  # Jobs that wait for a person do not hold up the queue.
    shown = shadow("jobs").out
    assert all(text in shown for text in ("touch yes", r"'touch no\r# harmless'", str(project), "300 s"))
    assert list(project.iterdir()) == []

    shadow("jobs", "deny", denied["job_id"])
    shadow("jobs", "approve", approved["approval_id"])
    assert host.outcome(approved)["success"] and not host.outcome(denied)["success"]
    assert "denied" in shadow("jobs", "approve", denied["approval_id"], code=1).err
    assert [path.name for path in project.iterdir()] == ["yes"]


def test_trust_is_needed_both_to_submit_and_to_start(host, profile, project):
    job = host("submit", command="touch ran")
    (profile / "config.yaml").write_text("")
    with pytest.raises(ShadowError, match="shadow trust"):
        host("submit", command="touch ran")
    host("decide", approval_id=job["approval_id"], decision="approve")
    assert "not a trusted project" in host.outcome(job)["error"]
    assert not (project / "ran").exists()


def test_a_project_s_jobs_queue_and_can_be_cancelled_at_any_stage(shadow, host, project, tmp_path):
    first = host.start(LINGER)
    pid = lingering(project)
    skipped, second, third = (host.start(f"echo {word} >> order") for word in ("skipped", "second", "third"))
    shadow("test", "true", cwd=tmp_path)  # Another project does not wait.
    assert host("get", job_id=skipped["job_id"], cancel=True)["state"] == "cancelled"
    assert host.state(second) == "queued"

    cancelled = shadow.json("jobs", "cancel", first["job_id"])
    assert cancelled["state"] == "cancelled" and not cancelled["result"]["command"]["success"]
    assert not alive(pid)
    assert host.outcome(third)["success"] and (project / "order").read_text() == "second\nthird\n"


def test_a_killed_daemon_s_jobs_end_and_do_not_block_the_queue(shadow, host, project):
    host.start(LINGER)
    host("submit", command="true")
    pid = lingering(project)
    os.kill(host.connection.info["pid"], signal.SIGKILL)
    wait_until(lambda: not alive(pid))
    shadow("test", "true")
    assert [job["state"] for job in shadow.json("jobs")["jobs"]] == [
        "succeeded",
        "interrupted",
        "interrupted",
    ]


def test_unfinished_jobs_are_bounded(host):
    for _ in range(store.MAX_OPEN_JOBS):
        host("submit", command="true")
    with pytest.raises(ShadowError, match="unfinished jobs"):
        host("submit", command="true")
    assert len(host("list", limit=100)["jobs"]) == store.MAX_OPEN_JOBS


async def test_long_output_keeps_both_ends_and_a_straggler_does_not_hold_the_job(ask):
    outcome = await ask(RUN, command=r"sleep 600 & seq 200000; printf '\xff'")
    assert outcome.success and outcome.truncated and len(outcome.stdout) < 2 * KEPT_CHARS + 100
    assert outcome.stdout.startswith("1\n2\n") and outcome.stdout.endswith("200000\n\ufffd")


async def test_history_is_paged_and_bounded(ask, monkeypatch):
    monkeypatch.setattr(store, "MAX_HISTORY", 3)
    for number in range(5):
        await ask(RUN, command=f": {number}")
    first = await ask(LIST, limit=2)
    second = await ask(LIST, limit=2, after=first.next)
    assert [job.command for job in first.jobs + second.jobs] == [": 4", ": 3", ": 2"] and not second.next


async def test_the_first_format_opens_and_a_later_one_is_left_alone(ask, runtime):
    path = make_files(runtime.folders.data, {"jobs/jobs.sqlite": ""}) / "jobs/jobs.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(Path(__file__).with_name("jobs_format_1.sql").read_text())
        (job,) = (await ask(LIST)).jobs
        assert (job.command, job.result.command.exit_code) == ("exit 3", 3)
        assert (await ask(RUN, command="true")).success

        database.execute(f"PRAGMA user_version = {store.FORMAT + 1}")
        with pytest.raises(Failure, match="newer Shadow"):
            await ask(LIST)


@pytest.mark.parametrize(
    ("files", "command", "folder"),
    [
        ({"Cargo.toml": "", "web/package.json": NPM}, "cargo test", "."),
        ({"package.json": "{}", "api/pyproject.toml": ""}, "python3 -m pytest -q", "api"),
    ],
)
def test_the_root_s_command_wins_over_nested_ones(project, files, command, folder):
    assert detect_test_command(make_files(project, files), project) == (command, project / folder)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "No test command"),
        ({"Cargo.toml": "", "package.json": NPM}, "`cargo test` in ., `npm test` in ."),
        ({"a/go.mod": "module a", "b/go.mod": "module b"}, "in a, `go test ./...` in b"),
        ({"Cargo.toml": "[", "web/package.json": NPM}, "Cargo.toml could not be read"),
    ],
)
async def test_without_a_single_command_nothing_runs(ask, project, files, message):
    make_files(project, files)
    with pytest.raises(Failure, match=message):
        await ask(RUN)
    assert (await ask(LIST)).jobs == []


def test_deny_rules_and_hooks_hold_for_submitted_jobs_and_allow_rules_do_not(shadow, host, profile, project):
    hook = {"matcher": "Bash", "hooks": [{"command": "! grep -q hooked || { echo not now >&2; exit 2; }"}]}
    rules = {"allow": ["Bash"], "deny": ["Bash(mkdir *)"]}
    config = {"trusted_workspaces": [str(project)], "permissions": rules, "hooks": {"PreToolUse": [hook]}}
    (profile / "config.yaml").write_text(json.dumps(config))
    with pytest.raises(ShadowError, match=r"Bash\(mkdir \*\)"):
        host("submit", command="true && mkdir a")
    assert "not now" in host.outcome(host.start("touch hooked"))["error"]
    waiting = host("submit", command="touch a", mode="full")
    assert host.state(waiting) == "awaiting_approval"
    shadow("jobs", "deny", waiting["job_id"], "--message", "too slow")
    assert "too slow" in host.outcome(waiting)["error"]
    shadow("test", "mkdir hooked-but-typed")
    assert os.listdir(project) == ["hooked-but-typed"]


def test_a_job_runs_in_the_sandbox_of_its_mode(shadow, host, project, tmp_path):
    for mode, inside, outside in (("plan", False, False), ("auto", True, False), ("full", True, True)):
        job = host.start(f"touch {mode} {tmp_path}/{mode}", mode=mode)
        host.outcome(job)
        assert ((project / mode).exists(), (tmp_path / mode).exists()) == (inside, outside)
    assert "mode:    auto" in shadow("jobs").out
    assert shadow("test", "--mode", "plan", "touch typed", code=1) and not (project / "typed").exists()


def test_a_submitted_job_and_edits_wait_for_each_other(shadow, host, serve, model, project):
    os.mkfifo(project / "gate")
    chat, pause = serve(), Gate()
    model.script(call("Write", file_path="a", content="edited"), Reply("Nearly.", pause, "Done."))
    turn = chat.start(permissions={"mode": "full"}, tool_end=False)
    pause.wait()
    job = host.start("cat a; touch started; cat gate; ls")
    shadow("test", "true")  # The user's own job waits for neither.
    assert host.state(job) == "queued"
    pause.release()
    chat.finish(turn)

    wait_until((project / "started").exists)
    model.script(call("Write", file_path="late", content=""), "Done.")
    turn = chat.start(permissions={"mode": "full"})
    assert "waits for a test job" in chat.wait("notice")["params"]["message"]
    (project / "gate").write_text("")
    chat.finish(turn)
    output = host.outcome(job)["stdout"]
    assert "edited" in output and "late" not in output and (project / "late").exists()
