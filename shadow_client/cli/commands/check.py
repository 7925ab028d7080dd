"""`shadow check`."""

from shadow_client.cli.frame import Parser, call_service


def check(parser: Parser) -> int:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, or a folder of source files")
    args = parser.parse()
    return call_service(args, "code.diagnostics", {"path": args.paths})
