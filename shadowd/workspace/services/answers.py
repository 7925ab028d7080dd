"""What all answers from the index have in common."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from shadowd.validation import OsText, Schema

MaxHits = Annotated[int, Field(ge=1, le=500)]


class Answer(Schema):
    """An answer from the index, with how far it can be trusted."""

    complete: bool = True  # False while the index is filling, or has not finished checking for changes.
    note: OsText | None = None


def with_note(lines: Iterable[str], if_none: str, answer: Answer) -> str:
    return "\n".join(filter(None, ("\n".join(lines) or if_none, answer.note)))


def notes(*parts: str | None) -> str | None:
    return " ".join(filter(None, parts)) or None


def truncation_note(found: int, limit: int) -> str | None:
    """For a list that was fetched with one more than its limit."""
    return f"Only the first {limit} are shown." if found > limit else None
