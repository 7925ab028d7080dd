"""An MCP server's entry, in the form that `.mcp.json`, `config.yaml` and the protocol share."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from shadowd.config.section import Section
from shadowd.errors import Failure, explain
from shadowd.files.reader import read_text
from shadowd.jsonbytes import map_strings
from shadowd.validation import OsText, Schema, parse

PROJECT_FILE = ".mcp.json"
MAX_FILE_BYTES = 1024 * 1024
MAX_SERVERS = 64

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")

# People write a port or a switch without quotes.
Word = Annotated[OsText, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, int | float) else v)]


class McpEntry(Section):
    """A program to start, or the URL of a server that speaks streamable HTTP."""

    command: OsText | None = None
    args: list[Word] = Field(default_factory=list)
    env: dict[str, Word] = Field(default_factory=dict, repr=False)
    cwd: OsText = "."
    type: str | None = None  # Clients have many words for it, and only `sse` says more than the other fields.
    url: str | None = None
    headers: dict[str, Word] = Field(default_factory=dict, repr=False)
    disabled: bool = False
    allow: bool = Field(default=False, description="Without a mode, its tools run unasked.")
    required: bool = Field(default=False, description="`turn.start` fails if it does not start.")

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        if not (self.command or self.url or self.disabled):
            raise ValueError("needs either `command` or `url`")
        return self

    def expanded(self, env: Mapping[str, str], unset: set[str]) -> Self:
        """With `${NAME}` and `${NAME:-default}` filled in. Any other stays, and is added to `unset`."""

        def value(variable: re.Match[str]) -> str:
            if variable[1] not in env and variable[2] is None:
                unset.add(variable[1])
            return env.get(variable[1], variable[0] if variable[2] is None else variable[2])

        return self.model_copy(update=map_strings(dict(self), lambda text: _VARIABLE.sub(value, text)))


def _by_name(given: Any) -> Any:
    """A list of entries that have a `name` means the same."""
    if isinstance(given, list) and all(isinstance(each, dict) and "name" in each for each in given):
        return {each["name"]: each for each in given}
    return given


McpEntries = Annotated[
    dict[str, McpEntry],
    Field(max_length=MAX_SERVERS),
    BeforeValidator(_by_name, json_schema_input_type=dict[str, McpEntry] | list[McpEntry]),
]


class ProjectFile(Schema):
    """A project's `.mcp.json`."""

    servers: McpEntries = Field(alias="mcpServers")


def project_servers(project: Path) -> tuple[dict[str, McpEntry], str]:
    """A project's servers, and the text that a person approves: the entries just as they will be used."""
    try:
        servers = parse(
            ProjectFile, json.loads(read_text((project / PROJECT_FILE).resolve(), MAX_FILE_BYTES))
        ).servers
    except FileNotFoundError:
        return {}, ""
    except (ValueError, RecursionError) as error:
        raise Failure(f"it is not valid JSON, which has no comments or trailing commas: {error}") from None
    except OSError as error:
        raise Failure(explain(error)) from None
    used = {name: entry.model_dump(exclude_defaults=True) for name, entry in servers.items()}
    return servers, json.dumps(used, indent=2)
