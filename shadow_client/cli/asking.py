"""Asks the person at the terminal whether a call may run."""

import os
import termios

from shadow_client import Json
from shadow_client.cli.endpoint import redacted
from shadow_client.cli.labels import short_path
from shadow_client.cli.permissions import Policy, in_words
from shadow_client.cli.terminal import BOLD, DIM, YELLOW, stderr
from shadow_client.cli.view import show_diff

MAX_ANSWER_BYTES = 4096
INDENT = "    "


def approved(check: Json, missing: list[str], policy: Policy, cwd: str) -> bool:
    """Shows all of the diff or the command. "Always" adds what is missing to the policy."""
    if check["effect"] == "edit":
        show_diff(stderr, redacted(check.get("diff", "")), cwd, INDENT)
        path = redacted(short_path(check.get("path", "the file"), cwd))
        if reason := policy.why_more_than_an_edit(check):
            stderr.line(f"{INDENT}{path} is {reason}.", YELLOW)
        question = f"Change {path}?"
    else:
        arguments = check["call"]["input"]
        command = redacted(str(arguments.get("command", arguments)))
        stderr.line(f"{INDENT}$ " + command.replace("\n", f"\n{INDENT}  "), BOLD)
        question = "Run this command?"
    answer = _answer(question, always=in_words(missing))
    if answer == "a":
        policy.granted.update(missing)
    return answer != "n"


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
