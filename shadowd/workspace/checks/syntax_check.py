"""What tree-sitter alone can say about a file or an edit. Runs in workers."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

from shadowd.index.outline import CALLABLE_KINDS, Definition, Outline, outline
from shadowd.lsp.problems import Problem, introduced, unchanged_ends

PARSE_SECONDS = 10
MAX_NAMES = 32
MAX_FUNCTIONS_LISTED = 4
MAX_VERSIONS_KEPT = 4  # One edit's new text is usually the next one's old text.
_CALLED = (*CALLABLE_KINDS, "declaration")
_CONSTRUCTORS = ("__init__", "__new__", "constructor")  # Called by the name of their class.
_INFERRING_SUFFIXES = (".py", ".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")
_COMMENTS = ("# ", "//", "/*", "* ")
_RETURN_TYPE = re.compile(r"\)\s*(?:->|:\s*\S)")
_WORD = re.compile(r"[^\W\d]\w+")


@dataclass(frozen=True)
class Impact:
    """What an edit did to a file's syntax and names."""

    syntax_errors: Sequence[Problem]
    exposed: Sequence[str]  # Names whose users may have broken.
    inferred: Sequence[str]  # Functions with a new body, from which types are inferred.
    signature_changed: Sequence[str]  # Functions that are gone, or have another signature.


class _Version:
    """One text of a file, parsed."""

    def __init__(self, path: Path, text: str) -> None:
        parsed = outline(path.name, text) or Outline([], [])
        self.lines = text.split("\n")
        self._line_starts = [0, *accumulate(len(line) + 1 for line in parsed.source.split(b"\n"))]
        self.errors = [Problem(path, *error) for error in parsed.errors]
        self.definitions = [each for each in parsed.definitions if not each.local]
        functions = [each for each in self.definitions if each.kind in _CALLED]
        self.function_lines = {n for each in functions for n in range(each.line, self._span(each).stop)}

    def texts(self) -> Iterator[tuple[Definition, tuple[str, ...]]]:
        """A type's text leaves out its methods, so that editing one does not count as changing the type."""
        for each in self.definitions:
            numbers: Iterable[int] = self._span(each)
            if each.kind not in _CALLED:
                numbers = (number for number in numbers if number not in self.function_lines)
            yield each, (each.parent, *filter(None, (self.lines[number - 1].strip() for number in numbers)))

    def _span(self, definition: Definition) -> range:
        """The numbers of its lines. They begin above its name if annotations or a return type do."""
        start, end = definition.byte_range
        first, last = (bisect_right(self._line_starts, offset) for offset in (start, end - 1))
        return range(first, min(last, len(self.lines)) + 1)


_version = lru_cache(MAX_VERSIONS_KEPT)(_Version)


def syntax_errors(path: Path, text: str) -> list[Problem]:
    return _version(path, text).errors


def impact_of(path: Path, old: str, new: str) -> Impact:
    before, after = _version(path, old), _version(path, new)
    headers, texts = set(map(_header, after.definitions)), {text for _, text in after.texts()}
    gone = [each for each in before.definitions if _header(each) not in headers]
    altered = [each for each, text in before.texts() if text not in texts]
    signature_changed = [_called_as(each) for each in gone if each.kind in _CALLED]
    exposed = [*signature_changed, *(each.name for each in (*gone, *altered) if each.kind not in _CALLED)]
    # A new method is a new duty for whatever implements the type.
    members = {(each.parent, each.name) for each in before.definitions}
    exposed += [
        each.parent for each in after.definitions if each.parent and (each.parent, each.name) not in members
    ]
    exposed += _vanished_words(before, after)
    inferred = [
        _called_as(each)
        for each in altered
        if path.suffix in _INFERRING_SUFFIXES
        and _called_as(each) not in exposed
        and (each.name in _CONSTRUCTORS or not _RETURN_TYPE.search(each.signature))
    ]
    errors = introduced(before.errors, old, after.errors, new)
    listed = _first(signature_changed, MAX_FUNCTIONS_LISTED)
    return Impact(errors, _first(exposed, MAX_NAMES), _first(inferred, MAX_NAMES), listed)


def _first(names: list[str], limit: int) -> list[str]:
    return list(dict.fromkeys(names))[:limit]


def _header(definition: Definition) -> tuple[str, str, str]:
    return definition.parent, definition.name, "".join(definition.signature.split())


def _called_as(definition: Definition) -> str:
    return definition.parent if definition.parent and definition.name in _CONSTRUCTORS else definition.name


def _vanished_words(before: _Version, after: _Version) -> list[str]:
    """Fields and imports are not definitions, but removing one breaks other files too."""
    head, tail = unchanged_ends(before.lines, after.lines)
    numbers = set(range(head + 1, len(before.lines) - tail + 1)) - before.function_lines
    lines = (before.lines[number - 1] for number in sorted(numbers))
    words = [
        word for line in lines if not line.lstrip().startswith(_COMMENTS) for word in _WORD.findall(line)
    ]
    remaining = set(_WORD.findall("\n".join(after.lines))) if words else set()
    return [word for word in words if word not in remaining]
