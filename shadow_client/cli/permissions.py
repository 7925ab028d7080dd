"""The flags that say what a turn may do unasked. The daemon decides each call by them."""

import argparse

from shadow_client import Json
from shadow_client.cli.command import Args, Parser

GRANTS = {"edit": "edits", "shell": "commands"}  # Each with what a person calls it.


def add_permission_flags(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--allow", type=_grants, action="extend", default=[], metavar="WHAT", help="edit, shell or edit,shell"
    )
    add(
        "--yes", dest="allow", action="store_const", const=list(GRANTS), help="the same as --allow edit,shell"
    )


def permission_settings(args: Args, can_ask: bool) -> Json:
    """Fields of `turn.start`."""
    return {
        "permissions": {"grants": args.allow, "can_ask": can_ask},
        "previews": can_ask and not set(args.allow).issuperset(GRANTS),
    }


def in_words(grants: list[str]) -> str:
    return " and ".join(GRANTS[grant] for grant in grants)


def _grants(text: str) -> list[str]:
    grants = [word.strip() for word in text.split(",")]
    if not set(grants) <= set(GRANTS):
        raise argparse.ArgumentTypeError(f"must be edit, shell or edit,shell, not {text!r}")
    return grants
