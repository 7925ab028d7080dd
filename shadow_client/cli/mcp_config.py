"""Which MCP servers to start, and the `mcpServers` file that most clients share."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from shadow_client import ShadowError

MAX_FILE_BYTES = 1024 * 1024
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class McpServer(NamedTuple):
    """How to start one server."""

    name: str
    argv: list[str]
    env: dict[str, str]  # Laid over the user's own, from which the keys are gone.
    cwd: str = "."
    allowed: bool = False  # Its tools run without asking.


def read_servers(path: str, env: Mapping[str, str]) -> list[McpServer]:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError("it is over 1 MB")
        match json.loads(data) if data.strip() else None:
            case {"mcpServers": dict(entries)}:
                return [_server(name, entry, env) for name, entry in entries.items() if not _disabled(entry)]
        raise ValueError('it needs the form {"mcpServers": {"NAME": {"command": …, "args": […]}}}')
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno} is not valid JSON: {error.msg}"
        if error.doc[error.pos :].startswith(("/", "#", "}", "]", ",")):
            problem += " (JSON has no comments and no trailing commas)"
    except OSError as error:
        problem = f"the --mcp file cannot be read: {error.strerror}"
    except UnicodeError:
        problem = "it is not UTF-8 or UTF-16 text"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise ShadowError(f"{path}: {problem}. Correct it and try again.")


def _disabled(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("disabled") is True


def _server(name: str, entry: Any, env: Mapping[str, str]) -> McpServer:
    def text(value: Any, field: str) -> str:
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise ValueError(f"the server {name!r} has something other than text in `{field}`")
        return _VARIABLE.sub(expand, value) if isinstance(value, str) else json.dumps(value)

    def expand(variable: re.Match[str]) -> str:
        return env.get(variable[1], variable[0] if variable[2] is None else variable[2])

    if not isinstance(entry, dict) or not entry.get("command"):
        raise ValueError(f"the server {name!r} has no `command`, and only stdio servers are supported")
    arguments, variables = entry.get("args") or [], entry.get("env") or {}
    if not isinstance(arguments, list) or not isinstance(variables, dict):
        raise ValueError(f"the server {name!r} needs `args` as a list and `env` as an object")
    return McpServer(
        name,
        [text(entry["command"], "command"), *(text(argument, "args") for argument in arguments)],
        {variable: text(value, "env") for variable, value in variables.items()},
        text(entry.get("cwd") or ".", "cwd"),
        allowed=True,
    )
