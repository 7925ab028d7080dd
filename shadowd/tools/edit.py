"""Edit: exact replacements in a file."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from shadowd.tools.base import Tool
from shadowd.tools.change import ChangeArguments, NewText, make_change, preview_change
from shadowd.tools.file_work.replacing import Replacement
from shadowd.validation import Schema


class OneEdit(Schema):
    """An item of `edits`."""

    old_string: str
    new_string: NewText
    replace_all: bool | None = None


class Arguments(ChangeArguments):
    """What a model passes to Edit."""

    old_string: str | None = None
    new_string: NewText | None = None
    replace_all: bool | None = None
    edits: list[OneEdit] | None = Field(
        default=None, description="Instead of the three above: several edits, made in order, all or none"
    )

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.edits and (self.old_string or self.new_string):
            raise ValueError("give either edits, or old_string and new_string, but not both")
        missing = [name for name in ("old_string", "new_string") if getattr(self, name) is None]
        if missing and not self.edits:
            raise ValueError(f"{' and '.join(missing)}: required, unless edits lists at least one edit")
        return self

    @property
    def wanted(self) -> tuple[Replacement, ...]:
        edits: Sequence[OneEdit | Arguments] = self.edits or (self,)
        return tuple(Replacement(e.old_string or "", e.new_string or "", bool(e.replace_all)) for e in edits)


TOOL = Tool(
    name="Edit",
    description=(
        "Replace text in a file. old_string must match exactly, with its indentation and "
        "without Read's line numbers, and only once unless replace_all is set. Line endings and encoding are "
        "kept for you. The result shows the new lines, so there is no need to read the file again."
    ),
    arguments=Arguments,
    effect="edit",
    run=make_change,
    preview=preview_change,
)
