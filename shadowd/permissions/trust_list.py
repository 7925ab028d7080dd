"""Edits `trusted_workspaces` in the text of `config.yaml`, so that its comments and layout stay."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import yaml

from shadowd.errors import Failure
from shadowd.files.confined import open_folder
from shadowd.files.document import Document
from shadowd.files.rewrite import rewrite
from shadowd.files.text import printable

KEY = "trusted_workspaces"

Splice = tuple[int, int, str]


def add(config: Path, entry: str) -> None:
    if printable(entry) != entry:
        raise Failure(f"The name {entry!a} is not valid text, so {config} cannot hold it. Rename the folder.")
    quoted = yaml.safe_dump(entry, default_style='"', allow_unicode=True, width=sys.maxsize).strip()

    def with_entry(document: Document) -> Document:
        before = _entries(document)
        if entry in before:
            return document
        return _apply(document, _insertion(document.text, quoted), [*before, entry])

    _edit(config, with_entry)


def remove(config: Path, entries: list[str]) -> None:
    def without_entries(document: Document) -> Document:
        for entry in entries:
            while entry in (listed := _entries(document)):
                at = listed.index(entry)
                document = _apply(document, _removal(document.text, at), listed[:at] + listed[at + 1 :])
        return document

    _edit(config, without_entries)


def _edit(config: Path, change: Callable[[Document], Document]) -> None:
    path = Path(os.path.realpath(config))  # It may be a link into a repository of dotfiles.
    try:
        with open_folder(path.parent, PurePath()) as folder:
            rewrite(path, folder, change, 0o600)
    except (yaml.YAMLError, ValueError):
        raise Failure(f"The layout of {config} could not be kept. Change `{KEY}` there by hand.") from None


def _apply(document: Document, splice: Splice, expected: list[str]) -> Document:
    """Reads the result back, since aliases and merges can make a small edit mean more than was meant."""
    start, end, text = splice
    changed = document.replace([(start, end)], text)
    if _entries(changed) != expected or _values(changed) | {KEY: 0} != _values(document) | {KEY: 0}:
        raise ValueError
    return changed


def _values(document: Document) -> dict[str, Any]:
    return dict(yaml.safe_load(document.text) or {})


def _entries(document: Document) -> list[str]:
    return list(_values(document).get(KEY) or [])


def _list_node(root: Any) -> Any:
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    return next((value for key, value in reversed(pairs) if key.value == KEY), None)


def _insertion(text: str, quoted: str) -> Splice:
    root = yaml.compose(text, yaml.SafeLoader)
    node = _list_node(root)
    if node is None and isinstance(root, yaml.MappingNode) and root.flow_style:
        return _at(root.start_mark.index + 1, f"{KEY}: [{quoted}]" + ", " * bool(root.value))
    if node is None:
        end, indent = len(text), ""
        if isinstance(root, yaml.MappingNode):
            end, indent = root.end_mark.index, " " * root.start_mark.column
        newline = "" if end == 0 or text[end - 1] == "\n" else "\n"
        return _at(end, f"{newline}{indent}{KEY}:\n{indent}  - {quoted}\n")
    if isinstance(node, yaml.ScalarNode):  # Nothing, `~` or `null`.
        return node.start_mark.index, node.end_mark.index, " " * (not node.value) + f"[{quoted}]"
    if not node.value:
        return _at(node.end_mark.index - 1, quoted)
    last = node.value[-1]
    if node.flow_style:
        return _at(last.end_mark.index, f", {quoted}")
    dash = text.rindex("-", 0, last.start_mark.index)
    indent = text[text.rfind("\n", 0, dash) + 1 : dash]
    return _at((text + "\n").index("\n", last.end_mark.index - 1), f"\n{indent}- {quoted}")


def _removal(text: str, index: int) -> Splice:
    node = _list_node(yaml.compose(text, yaml.SafeLoader))
    if node is None:
        raise ValueError
    start, end = node.value[index].start_mark.index, node.value[index].end_mark.index
    if node.flow_style:
        if comma := re.match(r"\s*, *", text[end:]):
            return start, end + comma.end(), ""
        before = text[:start].rstrip(" ")
        return len(before) - 1 if before.endswith(",") else start, end, ""
    dash = text.rindex("-", 0, start)
    if rest_of_line := re.match(r" *(\n|\Z)", text[end:]):
        return text.rfind("\n", 0, dash) + 1, end + rest_of_line.end(), ""
    return dash, len(text) - len(text[end:].lstrip(" ")), ""  # The line's comment stays.


def _at(position: int, text: str) -> Splice:
    return position, position, text
