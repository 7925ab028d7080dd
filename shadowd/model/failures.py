"""What went wrong with a model call, and whether trying again can help. No I/O."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from shadowd.errors import Failure
from shadowd.jsonbytes import decode
from shadowd.redaction import Redactor

MAX_BACKOFF_SECONDS = 30
MAX_ASKED_WAIT_SECONDS = 3600
MAX_MESSAGE_CHARS = 500
_OVERFLOW = re.compile(
    "prompt is too long|context_length_exceeded|maximum context length|exceed_context_size_error"
    "|exceed context limit",
    re.IGNORECASE,
)
_STALE_THINKING = re.compile("Invalid `(signature|data)` in `(redacted_)?thinking` block")
_SPENDING_CAP = re.compile(
    r"spend(ing)?[ _](cap|limit)|usage limit|credit balance|insufficient_quota", re.IGNORECASE
)


class ModelError(Failure):
    """A failed model call. Its flags say what could help: waiting, making room, or dropping thinking."""

    def __init__(
        self,
        message: str,
        *,
        transient: bool,
        status: int | None = None,
        body: Any = None,
        asked_wait: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.body, self._asked_wait = status, body, asked_wait
        about_the_request = status not in (401, 403, 429)
        self.overflow = status == 413 or (about_the_request and bool(_OVERFLOW.search(str(body))))
        self.stale_thinking = bool(_STALE_THINKING.search(str(body)))
        self.transient = transient and not (self.overflow or self.stale_thinking)

    def redact(self, redactor: Redactor) -> None:
        self.args, self.body = (redactor.text(str(self)),), redactor.json(self.body)

    def wait_before(self, attempt: int) -> float:
        backoff = min(2 ** (attempt - 1), MAX_BACKOFF_SECONDS)
        return float(backoff) if self._asked_wait is None else self._asked_wait


def http_error(status: int, headers: Mapping[str, str], text: str, now: float) -> ModelError:
    """The error for a response that holds no message."""
    body: Any = text
    with suppress(ValueError):
        body = decode(text)
    transient = status in (408, 409) or status >= 500 or (status == 429 and not _SPENDING_CAP.search(text))
    transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
    if 300 <= status < 400 and (target := headers.get("location")):
        detail = f"a redirect to {target}, which is not followed. Use that URL if you trust it."
    elif status < 300:
        detail = f"not a Messages reply, so check the URL: {message_in(body)}"
    else:
        detail = message_in(body)
    message = f"The endpoint answered {status}: {detail}"
    return ModelError(
        message, transient=transient, status=status, body=body, asked_wait=_asked_wait(headers, now)
    )


def message_in(body: Any) -> str:
    match body:
        case {"error": {"message": str(text)}} | {"error": str(text)} | {"message": str(text)}:
            pass
        case _:
            text = str(body)
    return " ".join(text.split())[:MAX_MESSAGE_CHARS] or "(no body)"


def _asked_wait(headers: Mapping[str, str], now: float) -> float | None:
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - now),
    )
    for read in readings:
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(seconds := read()) and seconds >= 0:
                return min(seconds, MAX_ASKED_WAIT_SECONDS)
    return None
