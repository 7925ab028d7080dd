"""JSON to bytes, the same way everywhere, so that equal values give equal bytes."""

import json
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def encode(value: object) -> bytes:
    """Compact UTF-8. A lone surrogate, as in an undecodable file name, becomes its JSON escape."""
    return _dumps(value).encode("utf-8", "backslashreplace")


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with every string, keys included, passed through `change`."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    return value


def well_formed(text: str) -> str:
    """Joins surrogate pairs and replaces lone surrogates, which no endpoint accepts."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
