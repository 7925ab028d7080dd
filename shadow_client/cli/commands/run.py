"""`shadow run`: one prompt, from the command line to the exit code."""

import binascii
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

from shadow_client import Connection, Json, ShadowError, paths, updates
from shadow_client.cli.chats import latest_session, new_session_name, session_name
from shadow_client.cli.command import Args, Parser, connect_for_turns, working_folder
from shadow_client.cli.endpoint import redacted
from shadow_client.cli.labels import call_label
from shadow_client.cli.signals import Interrupted
from shadow_client.cli.summary import problem_of, show_summary, summary_json
from shadow_client.cli.terminal import DIM, YELLOW, OutputClosed, complain, print_json, stderr, stdout
from shadow_client.cli.turn_flags import add_turn_flags, turn_settings
from shadow_client.cli.view import View
from shadow_client.turn import Turn

MAX_STDIN_BYTES = 8 * 1024 * 1024


def run(parser: Parser) -> int:
    parser.add_argument("prompt", nargs="*", help="what to do; with none, or with -, stdin is read")
    add_turn_flags(parser)
    chat = parser.add_mutually_exclusive_group()
    chat.add_argument(
        "--session", type=session_name, metavar="NAME", help="go on with this chat, or start it"
    )
    chat.add_argument(
        "--continue", dest="latest", action="store_true", help="go on with this folder's latest chat"
    )
    args = parser.parse()
    cwd = working_folder()
    settings = turn_settings(args, can_ask=os.isatty(0) and stderr.is_terminal)
    piped = _read_stdin() if not args.prompt or "-" in args.prompt else b""
    view = View(None if args.json else stdout, stderr, cwd, args.thinking)

    with ExitStack() as opened:
        call_tool = None
        if args.mcp is not None:
            from shadow_client.cli.mcp_config import read_servers

            servers = read_servers(args.mcp, paths.environment())  # A bad file need not wait for the SDK.
            from shadow_client.cli.mcp_tools import blocking_tools

            settings["host_tools"], call_tool = opened.enter_context(blocking_tools(servers, cwd))
        connection = opened.enter_context(connect_for_turns(args))
        settings["input"] = [{"type": "text", "text": _prompt(args.prompt, _decode(piped, connection))}]
        turn = Turn(_session(args, connection, cwd))
        _start(connection, settings | {"session": turn.session, "cwd": cwd})
        exit_code = _follow(connection, turn, view, cwd, call_tool)
    try:
        view.finish(turn)
        show_summary(turn, cwd)
        if args.json:
            denied = [
                {"id": call.id, "name": call.name, "label": call_label(call, cwd)} for call in turn.denied
            ]
            print_json(summary_json(turn) | {"denied": denied, "files_changed": turn.files_changed})
    except OutputClosed:
        if not exit_code:  # After a hang-up there is no terminal, and the signal is still the reason.
            raise
    return exit_code


def _read_stdin() -> bytes:
    if os.isatty(0):
        stderr.line("Type the prompt, then Ctrl-D on a line of its own.", DIM)
    with open(0, "rb", closefd=False) as stdin:
        data = stdin.read(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        raise ShadowError("stdin holds over 8 MB; save it to a file, and name that in the prompt", "usage")
    return data


def _decode(data: bytes, connection: Connection) -> str:
    """All but plain UTF-8 is left to the daemon, which reads it as it would a file."""
    if b"\0" not in data:
        with suppress(UnicodeError):
            return data.decode().removeprefix("\ufeff")
    encoded = binascii.b2a_base64(data, newline=False).decode()
    return str(connection.call("text.decode", {"data": encoded})["text"])


def _prompt(words: list[str], piped: str) -> str:
    parts = " ".join(word for word in words if word != "-"), piped
    if prompt := "\n\n".join(part for part in parts if part.strip()):
        return prompt
    raise ShadowError('the prompt is empty; give one, as in `shadow run "fix the failing test"`', "usage")


def _session(args: Args, connection: Connection, cwd: str) -> str:
    name = latest_session(connection, cwd) if args.latest else args.session
    if args.latest and not name:
        complain("this folder has no chat to continue, so this one is new", YELLOW)
    return name or new_session_name()


def _start(connection: Connection, settings: Json) -> None:
    try:
        connection.call("turn.start", settings)
    except ShadowError as error:
        if error.code != "io_error":
            raise
        remedy = "To keep chats in another folder, use --profile DIR or --data-dir DIR."
        raise ShadowError(f"{str(error).rstrip('.')}. {remedy}", error.code) from None


def _follow(
    connection: Connection, turn: Turn, view: View, cwd: str, call_tool: Callable[[str, Json], Json] | None
) -> int:
    """Serves the turn until it ends, and returns the exit code."""
    try:
        for update in turn.follow(connection.events()):
            view.show(update)
            if isinstance(update, updates.Question):
                from shadow_client.cli.question import ask

                connection.reply(update.request, ask(update, cwd))
            elif isinstance(update, updates.HostCall) and call_tool:
                connection.reply(update.request, call_tool(update.call.name, update.call.input))
    except Interrupted as interruption:
        return interruption.exit_code
    except ShadowError as error:
        turn.reason = "error"
        turn.error = {"message": redacted(f"{error}; go on with --session {turn.session}")}
    return 1 if problem_of(turn) else 0
