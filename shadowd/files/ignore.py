"""Ignore files, ranked as ripgrep ranks them, for machines that have no ripgrep."""

import codecs
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shadowd.errors import Failure
from shadowd.files.globs import compile_rule
from shadowd.files.project import project_root

MAX_IGNORE_FILE_BYTES = 1024 * 1024
# Strongest first. Between files of one kind, the nearest wins.
_KINDS = (".rgignore", ".ignore", ".gitignore", ".git/info/exclude")
_FIRST_GIT_KIND = 2
_BRINGING_RULES = tuple(kind.partition("/")[0] for kind in _KINDS)


class _Rule(NamedTuple):
    kind: int
    base: int  # The length of the path of the folder that it is relative to.
    pattern: re.Pattern[str]
    folders_only: bool
    ignores: bool


class Ignores(NamedTuple):
    """The rules in force in one folder, strongest first. Folders are absolute paths that end in a slash."""

    in_repository: bool
    rules: tuple[_Rule, ...] = ()

    @classmethod
    def above(cls, folder: str) -> "Ignores":
        ignores = cls(in_repository(folder))
        for slash in re.finditer("/", folder[:-1]):
            ignores = ignores.entering(folder[: slash.end()])
        return ignores

    def entering(self, folder: str) -> "Ignores":
        if not any(os.access(folder + name, os.F_OK) for name in _BRINGING_RULES):
            return self
        inherited = self.rules
        if self.in_repository and os.path.exists(folder + ".git"):  # Git's rules stop at a repository's edge.
            inherited = tuple(rule for rule in inherited if rule.kind < _FIRST_GIT_KIND)
        own = [rule for kind in range(len(_KINDS)) for rule in reversed(self._read(folder, kind))]
        return self._replace(rules=tuple(sorted((*own, *inherited), key=lambda rule: rule.kind)))

    def hides(self, path: str, is_folder: bool) -> bool:
        for _, base, pattern, folders_only, ignores in self.rules:
            if (is_folder or not folders_only) and pattern.fullmatch(path, base):
                return ignores
        return False

    def _read(self, folder: str, kind: int) -> list[_Rule]:
        name = _KINDS[kind]
        if self.in_repository and name.startswith(".git/") and (link := _text(folder + ".git")):
            # A linked work tree shares the exclusions of the repository that it came from.
            own = os.path.join(folder, link.removeprefix("gitdir: ").strip())
            common = _text(f"{own}/commondir").strip()
            name = os.path.join(own, common, "info/exclude") if common else name
        rules = []
        for line in _text(os.path.join(folder, name)).splitlines():
            line = line if line.endswith("\\ ") else line.rstrip()
            glob = line.removeprefix("!").removesuffix("/")
            if glob and not line.startswith("#"):
                with suppress(Failure):
                    rules.append(
                        _Rule(kind, len(folder), compile_rule(glob), line[-1] == "/", line[0] != "!")
                    )
        return rules


def in_repository(folder: str) -> bool:
    return os.path.exists(project_root(Path(folder)) / ".git")


def has_rule_behind_bom(folder: Path) -> bool:
    """Whether its `.gitignore` opens with a BOM and a rule, which git obeys and older ripgreps miss."""
    return re.match(rb"\xef\xbb\xbf[^#\s]", _start(f"{folder}/.gitignore", 4)) is not None


def _text(path: str) -> str:
    return os.fsdecode(_start(path, MAX_IGNORE_FILE_BYTES).removeprefix(codecs.BOM_UTF8))


def _start(path: str, max_bytes: int) -> bytes:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(max_bytes)
    return b""
