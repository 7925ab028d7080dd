"""The model, as the rest of Shadow sees it: posts a request and reads its streamed reply, with retries."""

import socket
import ssl
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing, suppress

import anyio
import httpx

from shadowd import __version__
from shadowd.errors import explain
from shadowd.jsonbytes import Json, decode_object
from shadowd.model.failures import ModelError, http_error, message_in
from shadowd.model.formats.base import Format, Parser
from shadowd.model.formats.messages import Messages
from shadowd.model.network import open_transport
from shadowd.model.prompt import Prompt
from shadowd.model.reply import Assembler, Reply
from shadowd.model.sse import SseParser
from shadowd.protocol.model import Endpoint
from shadowd.redaction import Redactor

CONNECT_SECONDS = 30.0
STALL_SECONDS = 300.0
DRAIN_SECONDS = 0.25  # Reading a finished stream to its end lets the connection be used again.
MAX_RESPONSE_BYTES = 256 * 1024 * 1024
MAX_ERROR_BYTES = 64 * 1024
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "user-agent": f"shadow/{__version__}",
}


class Listener:
    """Follows a call. This one ignores all but the attempt in progress, which a stop may want to keep."""

    def __init__(self) -> None:
        self.attempt = Assembler()

    def on_event(self, event: Json) -> None:
        pass

    def on_retry(self, attempt: int, wait_seconds: float, error: ModelError) -> None:
        pass

    async def caught_up(self) -> None:
        """Awaited between chunks, so that a slow reader slows the stream instead of filling memory."""


class Model:
    """One model at one endpoint, and what has been spent on it. Query it inside `async with`."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        fields: Json,
        env: Mapping[str, str],
        retry_max: int,
        reached: set[str],
    ) -> None:
        """`fields` go into each request. `reached` remembers the hosts that have answered this chat."""
        self.name = name
        self.format: Format = Messages()
        self.redactor = Redactor.for_headers(endpoint.headers)
        self.usage: dict[str, float] = {}
        self._endpoint, self._fields, self._env, self._retry_max = endpoint, fields, env, retry_max
        self._url, self._reached = httpx.URL(endpoint.url), reached

    async def __aenter__(self) -> None:
        endpoint = self._endpoint
        self._transport = await open_transport(endpoint.url, endpoint.proxy, endpoint.ca_file, self._env)

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._transport.aclose()

    async def query(self, prompt: Prompt, listener: Listener) -> Reply:
        """Raises ModelError once retrying cannot help. Replies and errors come without the key."""
        body, attempt = self.format.body(self.name, prompt, self._fields), 0
        maker = f"{self.format.name} {self._url.netloc.decode()} {self.name}"
        while True:
            listener.attempt = Assembler(maker, self.redactor)
            try:
                reply = await self._attempt(body, listener)
                break
            except ModelError as error:
                listener.attempt = Assembler()
                error.redact(self.redactor)
                attempt += 1
                if not error.transient or attempt > self._retry_max:
                    raise
                wait = error.wait_before(attempt)
                listener.on_retry(attempt, wait, error)
            await anyio.sleep(wait)
        for name, count in reply.usage.items():
            if type(count) in (int, float):
                self.usage[name] = self.usage.get(name, 0) + count
        return reply

    async def _attempt(self, body: bytes, listener: Listener) -> Reply:
        timeouts = {"connect": CONNECT_SECONDS, "read": STALL_SECONDS, "write": STALL_SECONDS}
        headers, extensions = _HEADERS | self._endpoint.headers, {"timeout": timeouts}
        request = httpx.Request("POST", self._url, headers=headers, content=body, extensions=extensions)
        try:
            async with aclosing(await self._transport.handle_async_request(request)) as response:
                self._reached.add(self._url.host)
                if response.is_success and "event-stream" in response.headers.get("content-type", ""):
                    await _read_stream(response.aiter_bytes(), self.format.parser(), listener)
                else:
                    await _read_whole(response, self.format.parser(), listener)
            if not listener.attempt.ended:
                raise ValueError("it ended before the message did")
            return listener.attempt.reply()
        except (httpx.HTTPError, OSError) as error:
            raise self._network_error(error) from None
        except ValueError as error:
            raise ModelError(f"The model's stream is broken: {error}", transient=True) from None

    def _network_error(self, error: Exception) -> ModelError:
        host, cause = self._url.netloc.decode(), _root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            problem = f"The certificate of {host} is not trusted: {cause.verify_message}"
            return ModelError(f"{problem}. SSL_CERT_FILE names other roots.", transient=False)
        if isinstance(cause, socket.gaierror):
            known = self._url.host in self._reached  # Then the network is down, and it is no typo.
            return ModelError(f"The host {host} is unknown: {cause.strerror}", transient=known)
        if isinstance(error, httpx.TimeoutException):
            return ModelError(f"The connection to {host} timed out.", transient=True)
        return ModelError(f"The connection to {host} failed: {explain(cause)}", transient=True)


async def _read_stream(chunks: AsyncIterator[bytes], parser: Parser, listener: Listener) -> None:
    sse, size = SseParser(), 0
    async for chunk in chunks:
        size += len(chunk)
        if size > MAX_RESPONSE_BYTES:
            raise ModelError(f"The model's stream is over {MAX_RESPONSE_BYTES >> 20} MB.", transient=False)
        _take(sse.feed(chunk), parser, listener)
        if listener.attempt.ended:
            with anyio.move_on_after(DRAIN_SECONDS), suppress(httpx.HTTPError):
                async for _ in chunks:
                    pass
            return
        await listener.caught_up()
    _take(sse.feed(b"\n\n"), parser, listener)


async def _read_whole(response: httpx.Response, parser: Parser, listener: Listener) -> None:
    """An error, or a gateway's reply as plain JSON or as a stream under another content type."""
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > (MAX_RESPONSE_BYTES if response.is_success else MAX_ERROR_BYTES):
            break
    if response.is_success and data.lstrip().startswith((b"event:", b"data:", b":")):
        _take(SseParser().feed(bytes(data) + b"\n\n"), parser, listener)
        return
    text, message = data.decode(errors="replace"), {}
    with suppress(ValueError):
        message = decode_object(text)
    if not response.is_success or (events := parser.whole(message)) is None:
        raise http_error(response.status_code, response.headers, text[:MAX_ERROR_BYTES], time.time())
    for event in events:
        listener.on_event(event)
        listener.attempt.add(event)


def _take(events: Iterable[tuple[str, str]], parser: Parser, listener: Listener) -> None:
    for name, data in events:
        if listener.attempt.ended or not data.strip():
            continue
        if data == "[DONE]":
            listener.attempt.ended = listener.attempt.stop_reason is not None
            continue
        for event in parser.feed(name, data):
            if "error" in (name, event.get("type")) or event.get("error"):
                listener.on_event(listener.attempt.redactor.json(event))  # It may quote the key.
                message = f"The endpoint sent an error: {message_in(event)}"
                raise ModelError(message, transient=True, body=event)
            listener.on_event(event)
            listener.attempt.add(event)


def _root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, ssl.SSLCertVerificationError):
        inner = (
            error.exceptions[0]
            if isinstance(error, BaseExceptionGroup)
            else error.__cause__ or error.__context__
        )
        if not isinstance(inner, Exception):
            break
        error = inner
    return error
