"""`shadow sessions`, `show`, `diff`, `undo` and `watch`."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from shadow_client import Connection, Json, ShadowError
from shadow_client.cli.commands.run_flags import add_data_dir_flag, session_name
from shadow_client.cli.frame import (
    Args,
    Parser,
    open_connection,
    warn_of_bad_config,
    whole_number,
    working_folder,
)
from shadow_client.cli.labels import short_path, text_of
from shadow_client.cli.outcome import Outcome
from shadow_client.cli.terminal import DIM, one_line, print_json, stderr, stdout
from shadow_client.cli.view import View, show_diff

MAX_TITLE_CHARS = 60
MAX_LISTED = 10_000


def sessions(parser: Parser) -> int:
    parser.add_argument("action", nargs="?", choices=("list", "remove", "rm"), default="list")
    parser.add_argument("names", nargs="*", type=session_name, metavar="NAME", help="the chats to remove")
    parser.add_argument("--here", action="store_true", help="list only this folder's chats")
    parser.add_argument(
        "--limit", type=whole_number(1, MAX_LISTED), default=100, metavar="N", help="list at most N (100)"
    )
    add_data_dir_flag(parser)
    args = parser.parse()
    if (args.action == "list") == bool(args.names):
        parser.error("`remove` takes the names of chats, and `list` takes none")
    with _connected(args) as connection:
        if args.names:
            for name in args.names:
                connection.call("session.delete", {"session": name})
                if not args.json:
                    stdout.line(f"Removed {name}.")
            result = {"removed": args.names}
        else:
            result = connection.call(
                "session.list", {"cwd": working_folder() if args.here else None, "limit": args.limit}
            )
            if not args.json:
                _list(result["sessions"])
    if args.json:
        print_json(result)
    return 0


def show(parser: Parser) -> int:
    with _chat(parser) as (args, connection, chat):
        messages = _history(connection, chat)
        if args.json:
            print_json(chat | {"messages": list(messages)})
            return 0
        view = View(stdout, stdout, working_folder())
        for message in messages:
            _replay(view, message)
        view.finish()
    return 0


def diff(parser: Parser) -> int:
    with _chat(parser) as (args, connection, chat):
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
    with _chat(parser) as (args, connection, chat):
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


def watch(parser: Parser) -> int:
    parser.description = (
        f"{parser.description} With --json, wait for the end of a turn and print its outcome."
    )
    with _chat(parser) as (args, connection, chat):
        if args.no_daemon:
            parser.error("only the shared daemon's chats can be watched, so leave out --no-daemon")
        running = connection.call("session.watch", chat)["running"]
        state = "running" if running else "idle" if _exists(connection, chat) else "not started yet"
        stderr.line(f"Watching {chat['session']}, which is {state}. Ctrl-C leaves it as it is.", DIM)
        view, outcome = (
            View(None if args.json else stdout, stderr, working_folder(), thinking=True),
            Outcome(chat["session"]),
        )
        for event in connection.events():
            view.show(event)
            outcome.note(event)
            if event.method == "turn.end":
                outcome.show()
                if args.json:
                    # Only the turn's own host learns what was refused or changed.
                    print_json(
                        {k: v for k, v in outcome.as_json().items() if k not in ("denied", "files_changed")}
                    )
                    break
                outcome = Outcome(chat["session"])
    return 0


def _connected(args: Args) -> Connection:
    """A bad configuration must not stand between a person and `undo`."""
    connection = open_connection(args)
    warn_of_bad_config(connection)
    return connection


@contextmanager
def _chat(parser: Parser) -> Iterator[tuple[Args, Connection, Json]]:
    """Gives the parameters that name the chosen chat."""
    parser.add_argument(
        "--session", type=session_name, metavar="NAME", help="by default, this folder's latest chat"
    )
    add_data_dir_flag(parser)
    args = parser.parse()
    with _connected(args) as connection:
        if not (name := args.session):
            latest = connection.call("session.list", {"cwd": working_folder(), "limit": 1})["sessions"]
            if not latest:
                raise ShadowError(
                    "this folder has no chat; name one from `shadow sessions` with --session", "not_found"
                )
            name = latest[0]["session"]
        yield args, connection, {"session": name}


def _list(chats: list[Json]) -> None:
    if not chats:
        stderr.line("There are no chats. `shadow run` starts one.")
    home = os.path.expanduser("~/")
    rows = [
        (
            chat["session"],
            "running"
            if chat["running"]
            else time.strftime("%Y-%m-%d %H:%M", time.localtime(chat["updated_at"] / 1000)),
            "~/" + folder.removeprefix(home) if (folder := chat["cwd"] or "").startswith(home) else folder,
        )
        for chat in chats
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for chat, row in zip(chats, rows, strict=True):
        for cell, width, style in zip(row, widths, ("", DIM, DIM), strict=True):
            stdout.write(cell.ljust(width + 2), style)
        stdout.line(one_line(chat["title"], MAX_TITLE_CHARS))


def _exists(connection: Connection, chat: Json) -> bool:
    try:
        connection.call("session.history", chat | {"limit": 1})
    except ShadowError as error:
        return error.code != "not_found"
    return True


def _history(connection: Connection, chat: Json) -> Iterator[Json]:
    after = 0
    while after is not None:
        page = connection.call("session.history", chat | {"after": after})
        yield from page["messages"]
        after = page["next"]


def _replay(view: View, message: Json) -> None:
    content = message["content"]
    if message["role"] == "assistant":
        view.assistant(content)
    elif isinstance(content, str):
        view.user(content)
    else:
        for block in content:
            if block["type"] == "tool_result":
                view.result(block["tool_use_id"], block.get("content", ""), block.get("is_error", False))
            else:
                view.user(text_of([block]))
