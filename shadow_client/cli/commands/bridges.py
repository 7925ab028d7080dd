"""`shadow mcp` and `shadow acp`. Their SDKs take a second to import, so `--help` comes first."""

import os
import stat
from contextlib import closing

from shadow_client import places
from shadow_client.cli.commands.run_flags import add_model_flags, add_run_flags, turn_settings
from shadow_client.cli.frame import Parser
from shadow_client.mcp.config import read_servers


def mcp(parser: Parser) -> int:
    parser.add_argument("--allow-write", action="store_true", help="let it save notes and submit test jobs")
    parser.add_argument("--allow-approvals", action="store_true", help="let it approve its own test jobs")
    add_model_flags(parser)
    args = parser.parse()

    from shadow_client.cli.bridging import serve_aside
    from shadow_client.mcp.offer import Offer
    from shadow_client.mcp.server import serve

    with closing(Offer(args)) as offer:
        serve_aside(lambda: serve(offer))
    return 0


def acp(parser: Parser) -> int:
    add_run_flags(parser)
    args = parser.parse()
    settings = turn_settings(args)
    if not (_is_stream(0) and _is_stream(1)):
        parser.error("this command is for an editor to start: its input and output must be pipes")
    servers = read_servers(args.mcp, places.environment()) if args.mcp else []

    from shadow_client.acp.agent import serve
    from shadow_client.cli.bridging import serve_aside

    serve_aside(lambda: serve(args, settings, servers))
    return 0


def _is_stream(descriptor: int) -> bool:
    """The SDK waits forever on anything else, such as /dev/null."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)
