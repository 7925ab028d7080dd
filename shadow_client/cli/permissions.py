"""The flags that say what a turn may do unasked. The daemon decides each call by them."""

import argparse
import re

from shadow_client import Json
from shadow_client.cli.command import Args, Parser

GRANTS = ("edit", "shell")
MODES = ("plan", "ask", "auto", "full")


class _Yes(argparse.Action):
    """`--yes`, which adds to the rules that `--allow` has given."""

    def __call__(self, parser: object, args: Args, values: object, flag: str | None = None) -> None:
        args.allow = [*args.allow, *GRANTS]


def add_permission_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--mode", choices=MODES, help="read only; ask first; work in a sandbox; or no limits")
    add("--allow", type=_allowed, action="extend", default=[], metavar="WHAT", help="edit, shell, or a rule")
    add(
        "--deny", type=_listed, action="extend", default=[], metavar="RULE", help="such as 'Bash(git push *)'"
    )
    add("--yes", action=_Yes, nargs=0, dest="allow", help="the same as --allow edit,shell")


def permission_settings(args: Args, can_ask: bool) -> Json:
    """Fields of `turn.start`."""
    grants = [grant for grant in GRANTS if grant in args.allow]
    rules = {"allow": [rule for rule in args.allow if rule not in GRANTS], "deny": args.deny}
    return {
        "permissions": {"mode": args.mode, "grants": grants, "can_ask": can_ask} | rules,
        "previews": can_ask,  # Even with --yes, a hook may ask about an edit.
    }


def _listed(text: str) -> list[str]:
    """Split at the commas that are not within a rule's brackets."""
    return [word.strip() for word in re.split(r",(?![^(]*\))", text)]


def _allowed(text: str) -> list[str]:
    words = _listed(text)
    if not all(word in GRANTS or re.match(r"[A-Z][a-z]|mcp__|\w+\(", word) for word in words):
        example = "a rule such as 'Bash(git diff *)'"
        raise argparse.ArgumentTypeError(f"must be edit, shell or edit,shell, or {example}, not {text!r}")
    return words
