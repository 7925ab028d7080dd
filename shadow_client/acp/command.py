"""`shadow acp`. The SDK takes a second to import, so `--help` comes first."""

import os
import stat

from shadow_client import paths
from shadow_client.cli.command import Parser
from shadow_client.cli.mcp_config import read_servers
from shadow_client.cli.turn_flags import add_turn_flags, turn_settings


def acp(parser: Parser) -> int:
    add_turn_flags(parser)
    args = parser.parse()
    settings = turn_settings(args, can_ask=True) | {"previews": True}  # An editor shows every diff.
    if not (_is_stream(0) and _is_stream(1)):
        parser.error("this command is for an editor to start: its input and output must be pipes")
    servers = read_servers(args.mcp, paths.environment()) if args.mcp else []

    from shadow_client.acp.agent import serve
    from shadow_client.cli.sdk import serve_aside

    serve_aside(lambda: serve(args, settings, servers))
    return 0


def _is_stream(descriptor: int) -> bool:
    """The SDK waits forever on anything else, such as /dev/null."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)
