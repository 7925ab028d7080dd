"""Where a project is entered, by running it or by importing it. Runs in workers."""

import json
import posixpath
import re
import sqlite3
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shadowd.index.database import as_path

MAX_MANIFESTS = 50

_BY_CONVENTION = re.compile(
    r"^(?:src/|lib/)?(?:index|main)\.\w+$|(?:^|/)(?:__main__\.py|src/lib\.rs|Program\.cs|main\.swift)$"
)
_MAIN_FUNCTIONS = """
    SELECT path, name FROM definitions JOIN files ON id = file
    WHERE folded = 'main' AND name IN ('main', 'Main') AND kind IN ('function', 'method') AND NOT local
"""
_MANIFESTS = """
    SELECT path, text FROM files JOIN sources ON file = id WHERE name_words IN ('pyproject', 'package')
    AND role = 'data' ORDER BY importance DESC, path LIMIT ?
"""


def find(db: sqlite3.Connection, paths: Sequence[str]) -> dict[str, set[str]]:
    """Those of `paths` that are entry points, each with the functions by which it is run."""
    known, by_stem = set(paths), {posixpath.splitext(path)[0]: path for path in paths}
    found: dict[str, set[str]] = {
        path: set() for path in paths if _BY_CONVENTION.search(path) or _is_top_package(path, known)
    }
    for stored, name in db.execute(_MAIN_FUNCTIONS):
        if (path := as_path(stored)) in known and not path.endswith("build.rs"):
            found.setdefault(path, set()).add(name)
    for stored, text in db.execute(_MANIFESTS, (MAX_MANIFESTS,)).fetchall():
        folder, manifest = posixpath.split(as_path(stored))
        with suppress(ValueError, TypeError, AttributeError, RecursionError):  # `understand` reports it.
            for stem, name in _declared(manifest, text.decode()):
                if path := by_stem.get(posixpath.normpath(posixpath.join(folder, stem)), ""):
                    found.setdefault(path, set()).add(name)
    return found


def _is_top_package(path: str, paths: set[str]) -> bool:
    folder, name = posixpath.split(path)
    return name == "__init__.py" and not (folder and posixpath.join(posixpath.dirname(folder), name) in paths)


def _declared(manifest: str, text: str) -> Iterator[tuple[str, str]]:
    """Where each entry point of a manifest may be, without its suffix, and its function or ""."""
    if manifest == "pyproject.toml":
        for script in tomllib.loads(text).get("project", {}).get("scripts", {}).values():
            module, _, function = script.partition(":")
            stem = module.strip().replace(".", "/")
            for place in (stem, f"{stem}/__init__", f"src/{stem}", f"src/{stem}/__init__"):
                yield place, function.strip()
    elif manifest == "package.json":
        package = json.loads(text)
        programs = package.get("bin", {})
        files = programs.values() if isinstance(programs, dict) else [programs]
        for file in (package.get("main", "./dist/index.js"), *files):
            stem = posixpath.splitext(file)[0]
            yield stem, ""
            yield re.sub(r"^(?:\./)?(?:dist|lib|build|out)/", "src/", stem), ""  # Before it was compiled.
