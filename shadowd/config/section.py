"""What the sections of `config.yaml` are built from."""

from typing import Any

from pydantic import BeforeValidator, model_validator

from shadowd.validation import Schema


def within(low: int, high: int) -> BeforeValidator:
    def check(value: Any) -> int:
        digits = str(value).strip()
        if not (digits.isdecimal() and low <= int(digits) <= high):
            raise ValueError(f"must be a whole number from {low} to {high}")
        return int(digits)

    return BeforeValidator(check)


def without_blanks(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError("must be a section of `key: value` lines")
    return {key: item for key, item in value.items() if item is not None}


class Section(Schema):
    """A mapping in `config.yaml`. A key without a value has its default."""

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, value: Any) -> Any:
        return without_blanks(value)
