"""Compares a released JSON schema with today's, by the path of each field. Names of types may change."""

from collections import defaultdict
from dataclasses import dataclass, field

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


@dataclass
class Field:
    """What a schema says of one path, over all its alternatives."""

    types: set = field(default_factory=set)
    values: set = field(default_factory=set)  # Of its enums.
    open_types: set = field(default_factory=set)  # Those that no enum restricts.
    keywords: dict = field(default_factory=dict)
    required: list = field(
        default_factory=list
    )  # The required names, for each alternative that is an object.


def fields_of(schema, definitions=None):
    definitions = definitions or schema.get("$defs", {})
    fields = defaultdict(Field)

    def visit(node, path, within):
        if not isinstance(node, dict):
            return
        found = fields[path]
        found.keywords |= node
        if (name := node.get("$ref", "").rpartition("/")[2]) and name not in within:
            visit(definitions[name], path, {*within, name})
        for part in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
            visit(part, path, within)
        types = node.get("type", [])
        types = {types} if isinstance(types, str) else set(types)
        values = node.get("enum", [node["const"]] if "const" in node else [])
        found.types |= types
        found.values |= set(values)
        found.open_types |= set() if values else types
        if "properties" in node:
            found.required.append(set(node.get("required", ())))
        for name, child in node.get("properties", {}).items():
            visit(child, f"{path}.{name}", within)
        visit(node.get("items"), f"{path}[]", within)
        visit(node.get("additionalProperties"), f"{path}.*", within)

    visit(schema, "", set())
    return dict(fields)


def input_breaks(released, today):
    """Why something that the release accepted would now be refused, or mean something else."""
    yield from _losses(released, today)
    for path in released.keys() & today.keys():
        old, new = released[path], today[path]
        if new.types and (lost := old.types - new.types):
            yield f"{path} no longer takes {sorted(lost)}"
        if new.values and old.open_types - new.open_types:
            yield f"{path} takes only {sorted(new.values)}"
        if new.required and not all(any(now <= then for now in new.required) for then in old.required):
            yield f"{path} requires more"
        if old.keywords.get("default") not in (None, new.keywords.get("default")):
            yield f"{path} has another default"
        for keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS, "pattern"):
            if keyword in new.keywords and _is_stricter(
                keyword, old.keywords.get(keyword), new.keywords[keyword]
            ):
                yield f"{path} has a stricter {keyword}"


def output_breaks(released, today):
    """Why a program that read the release's output could fail on today's."""
    yield from _losses(released, today)
    for path in released.keys() & today.keys():
        old, new = released[path], today[path]
        if old.types and (added := new.types - old.types):
            yield f"{path} can now be {sorted(added)}"
        if old.required and not all(any(now >= then for then in old.required) for now in new.required):
            yield f"{path} may lack a field that was always there"


def _losses(released, today):
    for path, old in released.items():
        if path not in today:
            yield f"{path} is gone"
        elif today[path].values and (lost := old.values - today[path].values):
            yield f"{path} lost the values {sorted(lost)}"


def _is_stricter(keyword, old, new):
    if old is None or keyword == "pattern":
        return old != new
    return new > old if keyword in _LOWER_BOUNDS else new < old
