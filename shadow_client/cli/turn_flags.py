"""The flags of every front end that runs turns, and the fields of `turn.start` that they decide."""

from shadow_client import Json, ShadowError
from shadow_client.cli.chats import add_data_dir_flag
from shadow_client.cli.command import MAX_NUMBER, Args, Parser, read_json, whole_number
from shadow_client.cli.model_flags import add_model_flags, add_request_flags, model_params
from shadow_client.cli.permissions import add_permission_flags, permission_settings
from shadow_client.turn import HOST_OPTIONS


def add_turn_flags(parser: Parser, max_steps: int = 50) -> None:
    add_model_flags(parser)
    add_permission_flags(parser)
    add_request_flags(parser)
    add = parser.add_argument
    add(
        "--max-steps",
        type=whole_number(1),
        default=max_steps,
        metavar="N",
        help=f"the most model calls in a turn ({'no limit' if max_steps == MAX_NUMBER else max_steps})",
    )
    add("--append-system", metavar="TEXT", help="add this to the built-in system prompt")
    add("--mcp", metavar="FILE", help="also offer, and allow, the tools of this file's MCP servers")
    add("--no-code-intel", action="store_true", help="no repository map, code search or diagnostics")
    add("--no-checkpoints", action="store_true", help="do not record what commands change, for undo")
    add_data_dir_flag(parser)


def turn_settings(args: Args, can_ask: bool) -> Json:
    """All of `turn.start` but `session`, `cwd` and `input`."""
    settings = model_params(args) | permission_settings(args, can_ask) | HOST_OPTIONS
    return settings | {
        "limits": {"max_steps": args.max_steps},
        "append_system": args.append_system,
        "mcp_servers": {} if args.mcp is None else mcp_servers(args.mcp),
        "user_setup": True,
        "auto_compact": True,
        "checkpoints": not args.no_checkpoints,
        "code_intel": not args.no_code_intel,
        "code_tools": not args.no_code_intel,
    }


def mcp_servers(path: str) -> Json:
    """The daemon checks the entries. Naming the file is the person's yes to their tools."""
    match read_json("--mcp", path):
        case {"mcpServers": dict(entries)} if all(isinstance(entry, dict) for entry in entries.values()):
            wanted = {name: entry for name, entry in entries.items() if entry.get("disabled") is not True}
            return {name: entry | {"allow": True} for name, entry in wanted.items()}
    raise ShadowError(
        f'--mcp {path}: it needs the form {{"mcpServers": {{"NAME": {{"command": …, "args": […]}}}}}}'
    )
