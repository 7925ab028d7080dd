"""Adapts a tool's JSON Schema to what the APIs take. The tool itself still checks its arguments."""

from typing import Any

from shadowd.jsonbytes import Json, encode

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_HOLD_VALUES = ("default", "const", "enum", "examples")
_HOLD_NAMES = ("properties", "patternProperties", "$defs", "definitions")


def object_schema(schema: Json) -> Json:
    """No API takes alternatives at the root. Their properties are merged, and the rule is told in words."""
    rules = {name: schema[name] for name in _COMBINATORS if name in schema}
    well_formed = isinstance(schema.get("properties", {}), dict) and isinstance(
        schema.get("required", []), list
    )
    if well_formed and schema.get("type") == "object" and not rules:
        return schema
    parts = [_resolved(part, schema) for each in rules.values() for part in _typed(each, list)]
    properties: Json = {}
    for part in (schema, *parts):
        for name, value in _typed(part.get("properties"), dict).items():
            known = properties.get(name, value)
            properties[name] = value if known == value else {"anyOf": [known, value]}
    plain = {name: value for name, value in schema.items() if name not in rules}
    plain |= {"type": "object", "properties": properties, "required": _typed(schema.get("required"), list)}
    if rules:
        told = f"The arguments must also satisfy {encode(rules).decode()}"
        plain["description"] = f"{schema.get('description', '')} {told}".strip()
    return plain


def with_array_items(schema: Any) -> Any:
    """OpenAI's APIs want every array to say what it holds."""
    if isinstance(schema, list):
        return [with_array_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    adapted = {}
    for name, value in schema.items():
        if name in _HOLD_NAMES and isinstance(value, dict):
            adapted[name] = {key: with_array_items(each) for key, each in value.items()}
        else:
            adapted[name] = value if name in _HOLD_VALUES else with_array_items(value)
    kind = schema.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]):
        adapted.setdefault("items", {})
    return adapted


def _resolved(part: Any, root: Json) -> Json:
    match part:
        case {"$ref": str(reference)}:
            section, _, name = reference.removeprefix("#/").partition("/")
            part = _typed(root.get(section), dict).get(name)
    return part if isinstance(part, dict) else {}


def _typed(value: Any, kind: type) -> Any:
    return value if isinstance(value, kind) else kind()
