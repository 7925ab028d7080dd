"""Asks the person at the terminal whether a call may run."""

import os
import termios

from shadow_client import Json
from shadow_client.cli.endpoint import redacted
from shadow_client.cli.labels import short_path
from shadow_client.cli.permissions import in_words
from shadow_client.cli.terminal import BOLD, DIM, YELLOW, stderr
from shadow_client.cli.view import show_diff
from shadow_client.updates import Question

MAX_ANSWER_BYTES = 4096
INDENT = "    "


def ask(question: Question, cwd: str) -> Json:
    """Shows all of the diff or the command, and returns the reply for the daemon."""
    call = question.call
    if question.effect == "edit":
        show_diff(stderr, redacted(call.diff or ""), cwd, INDENT)
        prompt = f"Change {redacted(short_path(call.path or 'the file', cwd))}?"
    else:
        command = redacted(str(call.input.get("command", call.input)))
        stderr.line(f"{INDENT}$ " + command.replace("\n", f"\n{INDENT}  "), BOLD)
        prompt = "Run this command?"
    if question.reason:
        stderr.line(INDENT + question.reason, YELLOW)
    answer = _answer(prompt, always=in_words(question.grants))
    return question.refuse() if answer == "n" else question.allow(always=answer == "a")


def _answer(question: str, always: str) -> str:
    while True:
        termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        stderr.write(f"  {question}", YELLOW)
        stderr.write(f" [y]es, [n]o, [a]lways allow {always} in this run: ", DIM)
        typed = os.read(0, MAX_ANSWER_BYTES).decode(errors="replace")
        stderr.end_line(echoed=typed.endswith("\n"))
        word = typed.strip().lower() or "no"
        for choice in ("yes", "no", "always"):
            if word in (choice, choice[0]):
                return choice[0]
