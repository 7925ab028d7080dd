"""The types of a log entry's fields, so that damage is named at its line, and fails no later turn."""

from typing import Any

from shadowd.jsonbytes import MAX_NUMBER, Json
from shadowd.model.blocks import is_content

_FILE_VIEW = {"path": str, "version": str, "lines": [int]}
# A list stands for a list of that, and a dict for an object with those optional fields. "*" is any field.
_FIELDS: dict[str, Json] = {
    "turn": {"turn": str, "cwd": str, "format": int},
    "settings": {"system": [{}], "tools": [{}], "keep_latest": [str], "cap": int, "cache_mark": dict | None},
    "message": {
        "from_user": int,
        "gauge": int,
        "notes": {"*": {"seen": [_FILE_VIEW], "overflow_path": str}},
        "files_told": {"*": str},
    },
    "model_call": {"at": int | float, "tokens": int | float | None},
    "compaction": {"from_user": int, "ledger": dict | None},
    "fade": {"stubs": {"*": str}},
    "drop_images": {"count": int},
    "task_start": {"id": str, "command": str, "started_at": int},
    "task_end": {"id": str, "state": str, "exit_code": int | None},
    "change": {"path": str, "before": str | None, "after": str, "folders": [str]},
}


def check_entry(entry: Json) -> None:
    """Raises ValueError. Kinds and fields that we don't know pass."""
    for name, shape in _FIELDS.get(entry["kind"], {}).items():
        if name in entry and not _fits(entry[name], shape):
            raise ValueError(f"`{name}` has the wrong type")
    if entry["kind"] in ("message", "compaction"):
        match entry.get("message"):
            case {"role": "user" | "assistant", "content": content} if is_content(content):
                return
        raise ValueError("`message` is not a role with content")


def _fits(value: object, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list | tuple) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        other = shape.get("*", object)
        return isinstance(value, dict) and all(_fits(v, shape.get(name, other)) for name, v in value.items())
    if isinstance(value, int | float) and abs(value) > MAX_NUMBER:
        return False
    return isinstance(value, shape)
