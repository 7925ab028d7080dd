"""`shadow run`: one prompt, from the command line to the exit code."""

import os

from shadow_client import Connection, Event, Json, ShadowError
from shadow_client.cli.commands.run_flags import add_run_flags, new_session_name, session_name, turn_settings
from shadow_client.cli.frame import Args, Parser, open_connection, working_folder
from shadow_client.cli.host_tools import HostTools, open_host_tools
from shadow_client.cli.labels import call_label
from shadow_client.cli.outcome import Outcome
from shadow_client.cli.permissions import ALLOW, REFUSED, Policy, not_allowed, worth_asking
from shadow_client.cli.signals import Interrupted
from shadow_client.cli.terminal import DIM, YELLOW, OutputClosed, complain, print_json, stderr, stdout
from shadow_client.cli.view import View

MAX_STDIN_BYTES = 8 * 1024 * 1024
UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def run(parser: Parser) -> int:
    parser.add_argument("prompt", nargs="*", help="what to do; with none, or with -, stdin is read")
    add_run_flags(parser)
    chat = parser.add_mutually_exclusive_group()
    chat.add_argument(
        "--session", type=session_name, metavar="NAME", help="go on with this chat, or start it"
    )
    chat.add_argument(
        "--continue", dest="latest", action="store_true", help="go on with this folder's latest chat"
    )
    args = parser.parse()
    cwd = working_folder()
    turn = turn_settings(args) | {"cwd": cwd, "input": [{"type": "text", "text": _prompt(args.prompt)}]}

    with open_host_tools(args.mcp) as tools, open_connection(args) as connection:
        if config_error := connection.info["config_error"]:
            raise ShadowError(config_error, "bad_config")
        host = _Host(connection, args, cwd, tools)
        host.start(turn)
        exit_code = host.follow()
    try:
        host.view.finish()
        host.outcome.show()
        if args.json:
            print_json(host.outcome.as_json())
    except OutputClosed:
        if not exit_code:  # After a hang-up there is no terminal, and the signal is still the reason.
            raise
    return exit_code


def _prompt(words: list[str]) -> str:
    parts = [" ".join(word for word in words if word != "-")]
    if not words or "-" in words:
        if os.isatty(0):
            stderr.line("Type the prompt, then Ctrl-D on a line of its own.", DIM)
        with open(0, "rb", closefd=False) as stdin:
            data = stdin.read(MAX_STDIN_BYTES + 1)
        if len(data) > MAX_STDIN_BYTES:
            raise ShadowError(
                "stdin holds over 8 MB; save it to a file, and name that in the prompt", "usage"
            )
        parts.append(data.decode("utf-16" if data[:2] in UTF16_MARKS else "utf-8-sig", "replace"))
    if prompt := "\n\n".join(part for part in parts if part.strip()):
        return prompt
    raise ShadowError('the prompt is empty; give one, as in `shadow run "fix the failing test"`', "usage")


class _Host:
    """The host's side of one turn."""

    def __init__(self, connection: Connection, args: Args, cwd: str, tools: HostTools) -> None:
        self._connection, self._cwd, self._tools = connection, cwd, tools
        self._policy = Policy(args.allow, cwd, connection.info)
        self._can_ask = os.isatty(0) and stderr.is_terminal
        self.view = View(None if args.json else stdout, stderr, cwd, args.thinking)
        self.outcome = Outcome(args.session or (args.latest and self._latest()) or new_session_name())

    def start(self, turn: Json) -> None:
        previews = self._can_ask and not self._policy.allows_all
        ours = {"session": self.outcome.session, "host_tools": self._tools.definitions}
        asks = {"previews": previews, "check_reads": False, "tool_end": False}
        try:
            self._connection.call("turn.start", turn | ours | asks)
        except ShadowError as error:
            if error.code != "io_error":
                raise
            remedy = "To keep chats in another folder, use --profile DIR or --data-dir DIR."
            raise ShadowError(f"{str(error).rstrip('.')}. {remedy}", error.code) from None

    def follow(self) -> int:
        """Serves the turn until it ends, and returns the exit code."""
        try:
            for event in self._connection.events():
                self.outcome.note(event)
                self.view.show(event)
                if event.method == "turn.end":
                    break
                if event.id is not None:
                    self._connection.reply(event, self._answer(event))
        except Interrupted as interruption:
            return interruption.exit_code
        except ShadowError as error:
            self.outcome.fail(f"{error}; go on with --session {self.outcome.session}")
        return 1 if self.outcome.problem else 0

    def _latest(self) -> str | None:
        for chat in self._connection.call("session.list", {"cwd": self._cwd, "limit": 1})["sessions"]:
            return str(chat["session"])
        complain("this folder has no chat to continue, so this one is new", YELLOW)
        return None

    def _answer(self, request: Event) -> Json:
        call, branch = request.params["call"], request.params.get("branch")
        if request.method == "tool.call":
            result = self._tools.call(call["name"], call["input"])
            self.view.result(call["id"], result["content"], bool(result.get("is_error")), branch)
            return result
        decision = self._decide(request.params)
        if decision is not ALLOW:
            self.view.result(
                call["id"], "refused" if decision is REFUSED else decision["message"], True, branch
            )
            self.outcome.denied.append(
                {"id": call["id"], "name": call["name"], "label": call_label(call, self._cwd)}
            )
        return decision

    def _decide(self, check: Json) -> Json:
        if not (missing := self._policy.missing(check)):
            return ALLOW
        if not self._can_ask:
            return not_allowed(missing)
        if not worth_asking(check):
            return ALLOW
        from shadow_client.cli.asking import approved

        self.view.announce(check["call"], check.get("branch"))
        return ALLOW if approved(check, missing, self._policy, self._cwd) else REFUSED
