"""`shadow diff` and `shadow undo`."""

import os

from shadow_client.cli.chats import open_chat
from shadow_client.cli.command import Parser, working_folder
from shadow_client.cli.labels import short_path
from shadow_client.cli.terminal import print_json, stderr, stdout
from shadow_client.cli.view import show_diff


def diff(parser: Parser) -> int:
    with open_chat(parser) as (args, connection, chat):
        result = connection.call("session.diff", chat)
    if args.json:
        print_json(chat | result)
    elif not result["files"]:
        stderr.line(f"The chat {chat['session']} has no edits to show.")
    else:
        for file in result["files"]:
            show_diff(stdout, file["diff"], working_folder())
    return 0


def undo(parser: Parser) -> int:
    with open_chat(parser) as (args, connection, chat):
        result = connection.call("session.undo", chat)
    if args.json:
        print_json(chat | result)
    elif result["turn"] is None:
        stdout.line(f"The chat {chat['session']} has nothing to undo.")
    else:
        for path in result["files"]:
            stdout.line(
                f"{'Restored' if os.path.lexists(path) else 'Removed'} {short_path(path, working_folder())}"
            )
    return 0
