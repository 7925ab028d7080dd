"""The `sandbox` section of `config.yaml`."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from shadowd.config.section import Section
from shadowd.validation import OsText

_HOST = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*)\.?)(?::(?P<port>\d{1,5}))?"
)


class HostRule(NamedTuple):
    """An entry of `sandbox.network`. Without a port it allows every port."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "HostRule":
        found = _HOST.fullmatch(text.strip().lower())
        if not found or not 0 < int(found["port"] or 1) < 65536:
            raise ValueError(f"{text!r} must be a host, as in example.org, '*.github.com' or localhost:5432")
        return cls(found["v6"] or found["name"], int(found["port"]) if found["port"] else None)


def _host(text: str) -> str:
    HostRule.parse(text)
    return text


def _absolute(path: str) -> str:
    if not f"{path}/".startswith(("/", "~/")):
        raise ValueError(f"{path!r} must start with / or ~/")
    return path


def _literal(text: str) -> str:
    """Taken as a name, `*.csv` or `$HOME/notes` would hide nothing, in silence."""
    if re.search(r"[*?]|\A\$|\A~[^/]", text):
        raise ValueError(
            f"{text!r} must be spelt out, with no wildcard, variable or ~user. "
            "A folder stands for all that is in it, and a deny rule such as Read(*.csv) hides by pattern"
        )
    return text


_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Path = Annotated[OsText, Field(min_length=1), AfterValidator(_literal)]


class SandboxSettings(Section):
    """What sandboxed commands may reach, beyond the defaults."""

    network: Annotated[list[Annotated[str, AfterValidator(_host)]], _ONE_OR_MANY] = Field(
        default_factory=list
    )
    write: Annotated[list[Annotated[_Path, AfterValidator(_absolute)]], _ONE_OR_MANY] = Field(
        default_factory=list
    )
    hide: Annotated[list[_Path], _ONE_OR_MANY] = Field(default_factory=list)
    show: Annotated[list[_Path], _ONE_OR_MANY] = Field(default_factory=list)
    keep_env: Annotated[list[Annotated[str, AfterValidator(_literal)]], _ONE_OR_MANY] = Field(
        default_factory=list
    )
