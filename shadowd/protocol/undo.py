"""The parameters and results of diff and undo."""

from pydantic import Field

from shadowd.protocol.base import Session
from shadowd.validation import OsText, Schema


class SessionDiff(Session):
    """Asks what a turn changed."""

    turn: str | None = Field(
        default=None, description="By default, the turn that `session.undo` would take back."
    )


class FileDiff(Schema):
    """The change to one file."""

    path: OsText
    created: bool
    diff: str


class Diff(Schema):
    """The files that a turn changed."""

    turn: str | None
    files: list[FileDiff]


class Undone(Schema):
    """The turn that was undone, and its files."""

    turn: str | None = Field(description="Null if there was nothing to undo.")
    files: list[OsText]
