"""Changes values in `config.yaml` and keeps its comments. It blocks, so it runs in a worker.

ruamel.yaml ties a comment to the entry above it, even one that introduces the next section. So a new
entry goes first in its list or section, where it cannot come between a comment and its subject.
"""

import io
import json
import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from shadowd.config.folders import make_private
from shadowd.config.settings import Settings
from shadowd.errors import Failure
from shadowd.files.document import Document
from shadowd.files.swap import update
from shadowd.validation import parse

Change = Callable[[Any], None]  # Alters the file's top mapping in place.


def set_value(config: Path, keys: Sequence[str], value: Any) -> None:
    """`keys` lead through the sections, which are made as needed. None leaves the key blank."""

    def change(top: Any) -> None:
        section = top
        for depth, key in enumerate(keys, 1):
            if key not in section and section is not top and isinstance(section, CommentedMap):
                section.insert(0, key, None)
            section[key] = _quoted(value) if depth == len(keys) else section.get(key) or {}
            section = section[key]

    _edit(config, change)


def add_item(config: Path, key: str, item: str) -> None:
    def change(top: Any) -> None:
        if not top.get(key):
            top[key] = [_quoted(item)]
        elif item not in top[key]:
            top[key].insert(0, _quoted(item))

    _edit(config, change)


def remove_items(config: Path, key: str, unwanted: Sequence[str]) -> None:
    def change(top: Any) -> None:
        for item in [item for item in top.get(key) or () if item in unwanted]:
            del top[key][top[key].index(item)]
            top[key] = top[key] or None  # ruamel writes an empty list after a comment wrongly.

    _edit(config, change)


def _edit(config: Path, change: Change) -> None:
    def changed(document: Document) -> Document:
        return document.replace([(0, len(document.text))], _changed(document.text, change))

    make_private(config.parent)
    path = Path(os.path.realpath(config))  # It may be a link into a repository of dotfiles.
    try:
        update(path, changed, umask=0o077)
    except (YAMLError, yaml.YAMLError, ValueError, TypeError, AttributeError):
        raise Failure(f"The layout of {config} could not be kept. Make the change there by hand.") from None


def _changed(text: str, change: Change) -> str:
    expected = _values(text)
    change(expected)
    if expected == _values(text):
        return text
    parse(Settings, expected)
    editor, output = YAML(), io.StringIO()
    editor.preserve_quotes, editor.width = True, 2**30
    indented, dash = re.search(r"^( +)\w", text, re.MULTILINE), load_yaml_guess_indent(text)[2]
    dash = 2 if dash is None else dash
    editor.indent(mapping=len(indented[1]) if indented else 2, sequence=dash + 2, offset=dash)
    top = editor.load(text) or {}
    change(top)
    editor.dump(top, output)
    result = _with_comments_of(text, output.getvalue())
    if _values(result) != expected:  # Through an alias, a small edit can mean more than was meant.
        raise ValueError
    return result


def _with_comments_of(old: str, new: str) -> str:
    """Puts back what ruamel drops, such as a removed item's comments, below the line that was above."""
    lines, at = new.splitlines(), 0
    for token, following in pairwise(yaml.scan(old)):
        for comment in re.compile("#.*").finditer(old, token.end_mark.index, following.start_mark.index):
            if sum(comment[0] in line for line in lines) < old.count(comment[0]):
                above = [line for line in old[: comment.start()].splitlines() if line and line in lines]
                at = max(at, lines.index(above[-1]) + 1 if above else 0)
                lines.insert(at, comment[0])
                at += 1
    return "\n".join([*lines, ""])


def _values(text: str) -> Any:
    """As Shadow reads them, with each alias a copy of its own."""
    return json.loads(json.dumps(yaml.safe_load(text) or {}, default=str))


def _quoted(value: Any) -> Any:
    """ruamel would leave `no` and `1:30` bare, which PyYAML does not read as text."""
    if isinstance(value, dict):
        return {key: _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value
