"""Checking input once, at the edge, with errors that name the field."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, WithJsonSchema

from shadowd.errors import Failure
from shadowd.jsonbytes import Json

MAX_PROBLEMS_SHOWN = 3


class Schema(BaseModel):
    """The shape of some input or output. It ignores unknown fields, and is built on first use."""

    model_config = ConfigDict(frozen=True, defer_build=True)


M = TypeVar("M", bound=BaseModel)


def parse(model: type[M], value: object) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise Failure(problems_in(error), "bad_request") from None


def problems_in(error: Exception) -> str:
    """The fields that are wrong, without their values: one of them may be a key."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}"
        for problem in error.errors()[:MAX_PROBLEMS_SHOWN]
    ]
    return "; ".join(problem.removeprefix(": ") for problem in problems)


def compact_schema(model: type[BaseModel]) -> Json:
    """A model's JSON Schema without what a language model has no use for, since every request pays for it."""
    schema = model.model_json_schema()

    def trim(node: Json) -> Json:
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]] | node
        choices = [choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}]
        if len(choices) == 1:
            return trim(choices[0] | {key: value for key, value in node.items() if key != "anyOf"})
        kept = {key: node[key] for key in ("type", "description", "enum", "anyOf", "required") if key in node}
        if "items" in node:
            kept["items"] = trim(node["items"])
        if "properties" in node:
            kept.pop("description", None)  # A class's docstring is for its maintainers.
            kept["properties"] = {name: trim(field) for name, field in node["properties"].items()}
        return kept

    return trim(schema)


def _os_text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("must be a string without NUL")
    try:
        os.fsencode(value)
    except UnicodeError:
        raise ValueError(
            f"cannot be written in this locale's encoding, {sys.getfilesystemencoding()}"
        ) from None
    return value


def _absolute_path(value: Any) -> Path:
    path = value if isinstance(value, Path) else Path(_os_text(value))
    if not path.is_absolute():
        raise ValueError("must be an absolute path")
    return path


def _folder(value: Any) -> Path:
    path = _absolute_path(value)
    if not os.path.isdir(path):
        raise ValueError(f"must be an existing folder, and {str(path)!a} is not")
    return path


_STRING = WithJsonSchema({"type": "string"})
# Unlike pydantic's own strings, these carry undecodable bytes as surrogate escapes.
OsText = Annotated[str, PlainValidator(_os_text), _STRING]
AbsolutePath = Annotated[Path, PlainValidator(_absolute_path), _STRING]
Folder = Annotated[Path, PlainValidator(_folder), _STRING]
