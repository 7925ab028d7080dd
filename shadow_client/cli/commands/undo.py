"""`shadow diff`, `undo`, `redo`, `rewind` and `fork`."""

import os
import re
import termios
from collections.abc import Iterator

from shadow_client import Connection, Json, ShadowError
from shadow_client.cli.chats import open_chat, session_name
from shadow_client.cli.command import Args, Parser, whole_number, working_folder
from shadow_client.cli.labels import counted, short_path
from shadow_client.cli.terminal import (
    BOLD,
    CYAN,
    DIM,
    GREEN,
    RED,
    YELLOW,
    one_line,
    print_json,
    stderr,
    stdout,
)

MAX_TITLE_CHARS = 60
MAX_NAMED_PATHS = 8
MAX_ANSWER_BYTES = 4096
_DONE = {"undo": "Undid", "redo": "Redid", "rewind": "Rewound"}
_BINARY_DATA = re.compile(r"^GIT binary patch\n(?:literal \d+\n(?:.+\n)*\n)+", re.MULTILINE)


def diff(parser: Parser) -> int:
    parser.add_argument("--all", action="store_true", help="all turns that are not undone, as one change")
    with open_chat(parser) as (args, connection, chat):
        result = connection.call("session.diff", chat | {"all": args.all, "patch": True})
    if args.json:
        print_json(chat | result)
        return 0
    for file in result["files"]:
        _show_patch(file["patch"])
    if not result["files"]:
        stderr.line(f"The chat {chat['session']} has no changes to show.")
    for line in gaps(result, working_folder()):
        stderr.line(line, YELLOW)
    return 0


def undo(parser: Parser) -> int:
    _add_restore_flags(parser)
    with open_chat(parser) as (args, connection, chat):
        return _restore(args, connection, "undo", chat)


def redo(parser: Parser) -> int:
    _add_restore_flags(parser)
    with open_chat(parser) as (args, connection, chat):
        return _restore(args, connection, "redo", chat)


def rewind(parser: Parser) -> int:
    parser.add_argument("turns", nargs="?", type=whole_number(1), default=1, metavar="N", help="how many (1)")
    parser.add_argument("--chat-only", action="store_true", help="leave the files as they are")
    _add_restore_flags(parser)
    with open_chat(parser) as (args, connection, chat):
        return _restore(args, connection, "rewind", chat | {"turns": args.turns, "chat_only": args.chat_only})


def fork(parser: Parser) -> int:
    parser.add_argument("target", type=session_name, metavar="NAME", help="of the new chat")
    parser.add_argument(
        "--back", type=whole_number(0), default=0, metavar="N", help="leave out the last N turns"
    )
    with open_chat(parser) as (args, connection, chat):
        result = connection.call("session.fork", chat | {"name": args.target, "back": args.back})
    if args.json:
        print_json(result)
    else:
        stdout.line(f"Copied {counted(result['turns'], 'turn')} of {chat['session']} to {args.target}.")
        stderr.line(f"No file was changed. Go on with `shadow run --session {args.target}`.", DIM)
    return 0


def describe(result: Json, verb: str, cwd: str, done: bool) -> Iterator[tuple[str, str]]:
    """The lines, with their styles, that say what an undo, a redo or a rewind did or would do."""
    for turn in result["turns"]:
        yield f"{_DONE[verb] if done else f'Would {verb}'} {_named(turn)}.", BOLD
    for change in result["changes"]:
        action = change["action"]
        words = f"{action.capitalize()}d" if done else f"Would {action}"
        note = " (changed by a command)" if change["by_command"] and not done else ""
        yield f"{words} {short_path(change['path'], cwd)}{note}", ""
    restored = set(result["files"])
    for path in result["conflicts"]:
        outcome = "Conflict in" if not done else "Overwrote" if path in restored else "Left"
        kept = " A copy is kept." if done and path in restored else ""
        yield f"{outcome} {short_path(path, cwd)}, which something else may have changed.{kept}", YELLOW
    if verb != "redo":
        yield from ((line, YELLOW) for line in gaps(result, cwd))


def gaps(result: Json, cwd: str) -> Iterator[str]:
    """The lines that say what a diff or an undo does not cover."""
    notes = [note for turn in result["turns"] for note in turn["not_covered"]]
    yield from dict.fromkeys(f"Not covered: {_worded(note, cwd)}." for note in notes)
    for turn in result["passed_over"]:
        yield f"Passed over {_named(turn)}, which ran commands but has no recorded change."
        # What holds of every command need not be said again.
        own = [note for note in turn["not_covered"] if note["reason"] != "outside" or note not in notes]
        yield from (f"  Not covered: {_worded(note, cwd)}." for note in own)
        notes += own


def _add_restore_flags(parser: Parser) -> None:
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    parser.add_argument("--dry-run", action="store_true", help="only list what would be done")
    conflicts = parser.add_mutually_exclusive_group()
    for flag, choice, meaning in (
        ("--force", "force", "overwrite later changes by others, and keep a copy of them"),
        ("--skip-conflicts", "skip", "leave the files that others have changed since"),
    ):
        conflicts.add_argument(flag, dest="on_conflict", action="store_const", const=choice, help=meaning)


def _restore(args: Args, connection: Connection, verb: str, params: Json) -> int:
    method, name, cwd = f"session.{verb}", params["session"], working_folder()
    params = params | {"on_conflict": args.on_conflict}
    can_ask = os.isatty(0) and stderr.is_terminal and not (args.yes or args.json or args.dry_run)
    if can_ask and verb != "redo":
        preview = connection.call(method, params | {"dry_run": True})
        params["expect"] = [turn["turn"] for turn in preview["turns"]]
        will_refuse = preview["conflicts"] and not args.on_conflict
        if is_risky(preview) and not will_refuse:
            for line, style in describe(preview, verb, cwd, done=False):
                stderr.line(line, style)
            _confirm(f"{verb.capitalize()}?")
    result = connection.call(method, params | {"dry_run": args.dry_run})
    if args.json:
        print_json({"session": name} | result)
        return 0
    if result["turn"] is None:
        stdout.line(f"The chat {name} has nothing to {verb}.")
    for line, style in describe(result, verb, cwd, done=not args.dry_run):
        (stderr if style else stdout).line(line, style)  # Stdout has the files alone, for scripts.
    return 0


def is_risky(preview: Json) -> bool:
    """Whether a person's save may be among the changes, or a later turn with unrecorded ones stays."""
    unrecorded = any(
        note["reason"] != "outside" for turn in preview["passed_over"] for note in turn["not_covered"]
    )
    return any(change["by_command"] for change in preview["changes"]) or (
        unrecorded and bool(preview["turns"])
    )


def _confirm(question: str) -> None:
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    stderr.write(f"{question} [y]es, [n]o: ", YELLOW)
    typed = os.read(0, MAX_ANSWER_BYTES)
    stderr.end_line(echoed=typed.endswith(b"\n"))
    if typed.strip().lower() not in (b"y", b"yes"):
        raise ShadowError("nothing was changed")


def _named(turn: Json) -> str:
    return (
        f'the turn "{one_line(turn["title"], MAX_TITLE_CHARS)}"'
        if turn["title"]
        else f"the turn {turn['turn']}"
    )


def _worded(note: Json, cwd: str) -> str:
    paths = [short_path(path, cwd) for path in note["paths"]]
    names = ", ".join(paths[:MAX_NAMED_PATHS]) + " and more" * (len(paths) > MAX_NAMED_PATHS)
    return f"{note['message']} ({names})" if paths else str(note["message"])


def _show_patch(patch: str) -> None:
    if not stdout.is_terminal:
        stdout.write_data(patch)
        return
    in_header = True
    for line in _BINARY_DATA.sub("", patch).split("\n")[:-1]:
        in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
        style = (
            DIM
            if line[:1] == "#"
            else BOLD
            if in_header
            else {"+": GREEN, "-": RED, "@": CYAN}.get(line[:1], "")
        )
        stdout.line(line, style)
