"""Write: a new file, or all of an existing one."""

from pydantic import field_validator

from shadowd.tools.base import Tool
from shadowd.tools.change import ChangeArguments, NewText, make_change, preview_change


class Arguments(ChangeArguments):
    """What a model passes to Write."""

    content: NewText

    @field_validator("file_path")
    @classmethod
    def _names_a_file(cls, file_path: str) -> str:
        if file_path.endswith("/"):
            raise ValueError("must name a file, not a folder")
        return file_path

    @property
    def wanted(self) -> str:
        return self.content


TOOL = Tool(
    name="Write",
    description=(
        "Create a file and any missing folders, or replace a file that you have read in full. "
        "To change part of a file, use Edit."
    ),
    arguments=Arguments,
    effect="edit",
    run=make_change,
    preview=preview_change,
)
