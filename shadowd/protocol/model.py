"""How a host names a model and its endpoint."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from shadowd.jsonbytes import Json
from shadowd.protocol.base import Block, Params, Session
from shadowd.validation import OsText

RESERVED_REQUEST_FIELDS = ("model", "system", "tools", "messages", "stream")


def _no_reserved_fields(request: Json) -> Json:
    if reserved := [name for name in RESERVED_REQUEST_FIELDS if name in request]:
        raise ValueError(f"may not set {', '.join(reserved)}")
    return request


RequestFields = Annotated[Json, AfterValidator(_no_reserved_fields)]


class Endpoint(Params):
    """Where model calls are posted."""

    url: str
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    proxy: str | None = Field(default=None, repr=False)
    ca_file: OsText | None = None

    @field_validator("url", "proxy")
    @classmethod
    def _http_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if not (
            url.isprintable() and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        ):
            raise ValueError("must be a full http or https URL")
        return url

    @field_validator("headers")
    @classmethod
    def _printable(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not (
                re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name)
                and (name + value).isascii()
                and value.isprintable()
            ):
                raise ValueError(f"the header {name!a} must have a plain name and a printable ASCII value")
        return {name.lower(): value.strip() for name, value in headers.items()}


class ModelCall(Session):
    """What every method that calls a model takes."""

    model: str = Field(min_length=1)
    endpoint: Endpoint
    request: RequestFields = Field(default_factory=dict)
    system: list[Block] | None = None
