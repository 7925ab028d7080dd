"""What the messages of all areas are built from."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from shadowd.jsonbytes import Json
from shadowd.validation import Schema


def _typed(block: Json) -> Json:
    if not isinstance(block.get("type"), str):
        raise ValueError("a content block needs a `type`")
    if block["type"] == "text" and not isinstance(block.get("text"), str):
        raise ValueError("a text block needs `text`")
    return block


SessionId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-][A-Za-z0-9._-]{0,199}$")]
Block = Annotated[Json, AfterValidator(_typed)]


class Params(Schema):
    """What a host sends. A null is a field left out, as hosts in many languages write it."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: v for name, v in given.items() if v is not None} if isinstance(given, dict) else given


class Empty(Schema):
    """No fields."""


class Session(Params):
    """Names a chat."""

    session: SessionId
