"""JSON to and from bytes, the same way everywhere, so that equal values give equal bytes."""

import json
import math
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

MAX_NUMBER = 2**63 - 1  # Python reads integers of any size, and then overflows in sums with floats.
MAX_DEPTH = 200


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
# `dict` takes the fields of a pydantic model.
_dumps = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), check_circular=False, default=dict
).encode


def encode(value: object) -> bytes:
    """Compact UTF-8. A lone surrogate, as in an undecodable file name, becomes its JSON escape."""
    return _dumps(value).encode("utf-8", "backslashreplace")


def decode(text: str) -> Any:
    """Raises ValueError for all but a value that can be encoded again and walked without overflow."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise ValueError(f"it nests past {MAX_DEPTH} levels") from None
    if text.count("{") + text.count("[") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
        raise ValueError(f"it nests past {MAX_DEPTH} levels")
    return value


def decode_object(text: str) -> Json:
    if not isinstance(value := decode(text), dict):
        raise ValueError("it is not an object")
    return value


def _depth(value: Any) -> int:
    depth, level = 0, list[Any]([value] if isinstance(value, dict | list) else ())
    while level:
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        depth, level = depth + 1, [child for child in children if isinstance(child, dict | list)]
    return depth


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
