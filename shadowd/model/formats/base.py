"""What a wire format has to do. No I/O.

Blocks, stream events, usage fields and stop reasons have one form throughout Shadow, its log and its
protocol. A format translates between that form and one API.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from shadowd.jsonbytes import Json
from shadowd.model.prompt import Prompt


class ImageLimits(NamedTuple):
    """How many images one request may hold."""

    most: int
    most_of_any_size: int  # Past this many, all must be small.
    small_pixels: int


class Parser(Protocol):
    """Turns one response into Shadow's stream events. Raises ValueError for what makes no sense."""

    def feed(self, name: str, data: str) -> Iterable[Json]:
        """For one server-sent event."""

    def whole(self, body: Json) -> Iterable[Json] | None:
        """For a reply that came as plain JSON. None if it is no reply."""


class Format(Protocol):
    """One API's requests, replies and limits."""

    name: str
    images: ImageLimits

    def body(self, model: str, prompt: Prompt, fields: Json) -> bytes:
        """A request. `fields` are the host's own, such as `max_tokens`."""

    def parser(self) -> Parser: ...
