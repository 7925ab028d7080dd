"""What the chat costs: its start, a keystroke, idling and memory. With --pi, pi is measured beside it.

Usage, from the repository's root: python -m benchmarks.chat [--pi PATH]

Each program runs on a pseudo-terminal that does not echo, in a scratch home, against the fake model.
"""

import argparse
import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import tempfile
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from tests.support.cli import KEY, PROGRAM
from tests.support.fake_model import FakeModel
from tests.support.model_replies import call
from tests.support.processes import descendants

STARTS = 7
KEYS = 300
STEPS = 499  # With the question and the answer, 1,000 messages.
IDLE_SECONDS = 5
MODEL = "claude-sonnet-4-6"  # pi takes only a name that it knows.
PARAGRAPH = "Step {} has **some** prose, `code` and a list:\n\n- one\n- two\n\n```python\nx = 1\n```"
RULE = "────".encode()
# What a terminal would answer, so that no program waits for it.
ANSWERS = {b"\x1b[c": b"\x1b[?62;22c", b"\x1b[6n": b"\x1b[1;1R"}


class Program:
    """A program on a pseudo-terminal."""

    def __init__(self, words, cwd, env):
        self.terminal, inner = pty.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        modes = termios.tcgetattr(inner)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(inner, termios.TCSANOW, modes)
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            words, cwd=cwd, env=env, stdin=inner, stdout=inner, stderr=inner, start_new_session=True
        )
        os.close(inner)

    def type(self, text: str) -> None:
        os.write(self.terminal, text.encode())

    def wait_for(self, wanted: bytes) -> float:
        """Milliseconds since the start."""
        seen = b""
        while wanted not in seen:
            assert select.select([self.terminal], [], [], 120)[0], f"no {wanted} in {seen[-2000:]}"
            seen = seen[-100:] + self._read()
        return (time.perf_counter() - self.started) * 1000

    def settle(self, seconds: float = 2) -> None:
        while select.select([self.terminal], [], [], seconds)[0]:
            self._read()

    def say(self, message: str, answer: str) -> None:
        self.type(message)
        self.settle(0.2)
        self.type("\r")
        self.wait_for(answer.encode())
        self.settle()

    def _read(self) -> bytes:
        data = os.read(self.terminal, 1 << 16)
        for question, answer in ANSWERS.items():
            os.write(self.terminal, answer * data.count(question))
        return data


@contextmanager
def running(words, cwd, env):
    program = Program(words, cwd, env)
    try:
        yield program
    finally:
        program.process.send_signal(signal.SIGTERM)
        with suppress(OSError):  # At the end of its output.
            program.settle(30)
        program.process.wait()
        os.close(program.terminal)


def cpu_ms(pid: int) -> float:
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e6
    )


def megabytes(*roots: int) -> float:
    """The proportional set size, with all descendants. A process that hides it counts with its whole RSS."""
    total = 0
    for pid in {*roots, *(child for root in roots for child in descendants(root))}:
        try:
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0])
        except PermissionError:
            total += int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])
    return total * 1024 / 1e6


def idle_ms(program: Program, *others: int) -> float:
    pids = (program.process.pid, *others)
    before = sum(map(cpu_ms, pids))
    time.sleep(IDLE_SECONDS)
    return (sum(map(cpu_ms, pids)) - before) / IDLE_SECONDS


def keystroke_ms(program: Program) -> float:
    before = cpu_ms(program.process.pid)
    for _ in range(KEYS // 2):
        program.type("Q")
        program.wait_for(b"Q")
        program.type("\x7f")
        program.wait_for("›".encode())
    return (cpu_ms(program.process.pid) - before) / KEYS


def measure_shadow(model: FakeModel, project: Path, env: dict) -> dict:
    words = [PROGRAM, "--model", MODEL, "--base-url", model.url, "--context-tokens", "10000000"]

    def daemon(action: str) -> bytes:
        return subprocess.run([PROGRAM, "daemon", action, "--json"], env=env, capture_output=True).stdout

    echoes, editors = [], []
    try:
        for _ in range(STARTS):
            with running(words, project, env) as program:
                program.wait_for(RULE)
                program.type("Q")
                echoes.append(program.wait_for(b"Q"))
                program.type("\x01Z")  # Only the editor knows Ctrl+A.
                editors.append(program.wait_for(b"ZQ"))
                program.wait_for(MODEL.encode())
            daemon("stop")
        found = {"start: shows a typed key (ms)": median(echoes), "start: whole editor (ms)": median(editors)}
        with running(words, project, env) as program:
            program.wait_for(MODEL.encode())
            program.settle()
            found["keystroke, new chat (ms of CPU)"] = keystroke_ms(program)
            model.script(call("Read", file_path="a.txt"), call("Bash", command="ls"), "Finished.")
            program.say("hello", "Finished.")
            pid = json.loads(daemon("status"))["pid"]
            found["memory after a turn (MB)"] = megabytes(program.process.pid, pid)
            found["idle (ms of CPU a second)"] = idle_ms(program, pid)
            model.script(
                *([PARAGRAPH.format(step), call("Glob", pattern=f"{step}*")] for step in range(STEPS))
            )
            model.script("All over.")
            program.say("go on", "All over.")
            found["keystroke, 1,000 messages (ms of CPU)"] = keystroke_ms(program)
        return found
    finally:
        daemon("stop")


def measure_pi(pi: str, model: FakeModel, project: Path, env: dict) -> dict:
    settings = Path(env["HOME"], ".pi/agent/models.json")
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"providers": {"anthropic": {"baseUrl": model.base_url}}}))
    words, env = [pi, "--provider", "anthropic", "--model", MODEL], env | {"PI_OFFLINE": "1"}
    frames = []
    for _ in range(STARTS):
        with running(words, project, env) as program:
            frames.append(program.wait_for(RULE))
            program.settle(0.5)
    with running(words, project, env) as program:
        program.wait_for(RULE)
        program.settle()
        model.script(call("read", path="a.txt"), call("bash", command="ls"), "Finished.")
        program.say("hello", "Finished.")
        return {
            "start: first frame (ms)": median(frames),
            "memory after a turn (MB)": megabytes(program.process.pid),
            "idle (ms of CPU a second)": idle_ms(program),
        }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pi", metavar="PATH", help="pi's command; node must be on PATH")
    pi = parser.parse_args().pi
    with tempfile.TemporaryDirectory() as home, FakeModel() as model:
        project = Path(home, "project")
        project.mkdir()
        (project / "a.txt").write_text("one line\n")
        env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TERM": "xterm-256color", "HOME": home}
        env |= {"SHADOW_PROFILE": f"{home}/profile", "ANTHROPIC_API_KEY": KEY, "PI_SKIP_VERSION_CHECK": "1"}
        results = {"Shadow": measure_shadow(model, project, env)}
        if pi:
            results["pi"] = measure_pi(pi, model, project, env)
    for name, figures in results.items():
        for what, figure in figures.items():
            print(f"{name:<8}{what:<40}{figure:8.2f}")
    if pi:
        ours, theirs = results.values()
        print(
            f"start: {ours['start: shows a typed key (ms)'] / theirs['start: first frame (ms)']:.2f} of pi's"
        )
        print(f"memory: {ours['memory after a turn (MB)'] / theirs['memory after a turn (MB)']:.2f} of pi's")


if __name__ == "__main__":
    main()
