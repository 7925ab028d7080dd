"""What a host says about permissions, and what it is asked."""

from typing import Literal

from pydantic import Field, StrictBool

from shadowd.jsonbytes import Json
from shadowd.validation import Schema

Effect = Literal["read", "edit", "shell"]
Grant = Literal["edit", "shell"]


class Permissions(Schema):
    """What a turn may do without asking."""

    grants: list[Grant] | None = Field(
        default=None, description="If given, the daemon decides, and asks only about what these do not cover."
    )
    can_ask: StrictBool = Field(default=True, description="If false, what needs a person is refused.")


class Question(Schema):
    """Why a call needs a person, and what the answer "always" would allow."""

    reason: str | None = Field(default=None, description="A sentence to show beside the call.")
    grants: list[Grant] = Field(default_factory=list, description='"Always" adds these to the turn.')


class Decision(Schema):
    """The host's reply to `tool.check`."""

    decision: Literal["allow", "deny"]
    input: Json | None = None
    message: str | None = None
    always: bool | None = Field(default=None, description="With `allow`: take what the question offered.")
