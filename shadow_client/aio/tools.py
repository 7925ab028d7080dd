"""A Python function as a tool: its signature becomes the schema, and its docstring the description."""

import asyncio
import inspect
import json
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from shadow_client.protocol import Json

_TYPES: dict[object, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    NoneType: "null",
}


class Tool:
    """A host tool. Wrap a function only to give it another name or schema, or to mark it `parallel`."""

    def __init__(
        self,
        function: Callable[..., object],
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: Json | None = None,
        parallel: bool = False,
    ) -> None:
        self.name = name or function.__name__
        self._function = function
        self._derived = None if input_schema else _input_schema(function)
        self.definition: Json = {
            "name": self.name,
            "description": description or inspect.getdoc(function) or "",
            "input_schema": input_schema or self._derived,
            "parallel": parallel,
        }

    async def call(self, arguments: Json) -> Json:
        """The reply to `tool.call`. An exception is an error for the model to read."""
        try:
            if self._derived:
                _check(arguments, self._derived)
            value: object
            if inspect.iscoroutinefunction(self._function):
                value = self._function(**arguments)
            else:
                value = await asyncio.to_thread(self._function, **arguments)
            if inspect.isawaitable(value):
                value = await value
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        except Exception as error:
            return {"content": f"{type(error).__name__}: {error}", "is_error": True}
        return {"content": text or "(no output)"}


def _input_schema(function: Callable[..., object]) -> Json:
    hints = get_type_hints(function, include_extras=True)
    properties, required = {}, []
    for name, parameter in inspect.signature(function).parameters.items():
        try:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError("it cannot be passed by name")
            properties[name] = _schema(hints.get(name, Any))
        except TypeError as error:
            remedy = "Change it, or pass Tool(function, input_schema=…)."
            raise TypeError(f"the parameter `{name}` of {function.__name__}: {error}. {remedy}") from None
        if parameter.default is parameter.empty:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def _schema(hint: Any) -> Json:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return {}
    if origin is Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return _schema(arguments[0]) | ({"description": notes[0]} if notes else {})
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(each) for each in arguments]}
    if origin not in _TYPES:
        raise TypeError(f"{hint} is not a JSON type")
    schema: Json = {"type": _TYPES[origin]}
    if origin is list:
        schema["items"] = _schema(arguments[0]) if arguments else {}
    elif origin is dict and arguments:
        schema["additionalProperties"] = _schema(arguments[1])
    return schema


def _check(arguments: Json, schema: Json) -> None:
    """A function may rely on its annotations. The call itself refuses missing and unknown arguments."""
    for name, value in arguments.items():
        if not _fits(value, wanted := schema["properties"].get(name, {})):
            raise TypeError(f"`{name}` must fit {json.dumps(wanted)}")


def _fits(value: Any, schema: Json) -> bool:
    match schema:
        case {"anyOf": choices}:
            return any(_fits(value, choice) for choice in choices)
        case {"enum": values}:
            return value in values
        case {"items": item}:
            return isinstance(value, list) and all(_fits(each, item) for each in value)
        case {"additionalProperties": item}:
            return isinstance(value, dict) and all(_fits(each, item) for each in value.values())
        case {"type": kind}:
            return (_TYPES[type(value)], kind) in ((kind, kind), ("integer", "number"))
    return True
