"""`shadow serve`, `shadow tools` and `shadow daemon`."""

import os
import time

from shadow_client import Connection, Json, ShadowError, connect, paths
from shadow_client.cli.command import Args, Parser, open_connection
from shadow_client.cli.terminal import print_json, stdout

STOP_SECONDS = 15
POLL_SECONDS = 0.01


def serve(parser: Parser) -> int:
    """Becomes the daemon, so that a host's signals and pipes reach it directly."""
    env = paths.environment(parser.parse().profile)
    python, *arguments = paths.DAEMON_COMMAND
    if "PYTHONPATH" in env and "PYTHONPATH" not in paths.daemon_environment(env):
        arguments.insert(0, "-E")  # It is the project's: commands inherit it, and the daemon ignores it.
    os.chdir("/")
    os.execve(python, [python, *arguments], env)


def tools(parser: Parser) -> int:
    with open_connection(parser.parse()) as connection:
        print_json(connection.call("tools.list")["tools"])
    return 0


def daemon(parser: Parser) -> int:
    parser.add_argument("action", choices=("start", "stop", "status"))
    args = parser.parse()
    if args.no_daemon:
        parser.error("this command is about the shared daemon, so leave out --no-daemon")
    socket = paths.socket_path(paths.environment(args.profile))
    status: Json = {"running": False, "pid": None, "version": None, "socket": socket}
    text = "No daemon is running."
    if connection := open_connection(args) if args.action == "start" else _attach(args):
        with connection:
            if args.action == "stop":
                _stop(connection, socket)
                text = f"Stopped the daemon (pid {connection.info['pid']})."
            else:
                status |= {"running": True, **connection.call("daemon.status")}
                text = _describe(status)
    if args.json:
        print_json(status)
    else:
        stdout.line(text)
    return 0


def _attach(args: Args) -> Connection | None:
    try:
        return connect(start=False, profile=args.profile, name="shadow", timeout=STOP_SECONDS)
    except ShadowError as error:
        if error.code != "no_daemon":
            raise
        return None


def _stop(connection: Connection, socket: str) -> None:
    """Returns once the daemon has exited, which is when its lock is free."""
    from shadow_client.launch import try_lock

    with open(f"{socket}.lock", "rb") as lock:
        connection.call("daemon.stop", timeout=STOP_SECONDS)
        connection.close()
        deadline = time.monotonic() + STOP_SECONDS
        while _exists(pid := connection.info["pid"]) and not try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                raise ShadowError(f"the daemon has not exited; `kill -9 {pid}` ends it and its commands")
            time.sleep(POLL_SECONDS)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def _describe(status: Json) -> str:
    since = time.strftime("%Y-%m-%d %H:%M", time.localtime(status["started_at"] / 1000))
    return (
        f"The daemon is running: pid {status['pid']}, version {status['version']}, since {since}.\n"
        f"  other connections: {status['connections'] - 1}\n"
        f"  running turns:     {status['turns']}\n"
        f"  socket:            {status['socket']}\n"
        f"  log:               {status['socket']}.log"
    )
