"""How to reach an endpoint: its proxy, the roots that its certificate must chain to, and the connection."""

import os
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import anyio.to_thread
import httpx

from shadowd import __version__
from shadowd.errors import Failure, explain
from shadowd.model.failures import ModelError
from shadowd.protocol.model import Endpoint

CONNECT_SECONDS = 30.0
STALL_SECONDS = 300.0
MAX_TLS_CONTEXTS = 8
KEEP_ALIVE_SECONDS = 60
# Probes keep a router from forgetting a quiet connection, and find a dead one within about a minute.
_TCP_PROBES = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), n)
        for name, n in _TCP_PROBES.items()
        if hasattr(socket, name)
    ),
]
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "user-agent": f"shadow/{__version__}",
}


class Connection:
    """Sends requests to one endpoint, and turns the network's faults into a `ModelError`."""

    def __init__(self, endpoint: Endpoint, env: Mapping[str, str], reached: set[str]) -> None:
        self._endpoint, self._env, self._reached = endpoint, env, reached
        self._url = httpx.URL(endpoint.url)

    async def open(self) -> None:
        endpoint = self._endpoint
        self._transport = await open_transport(endpoint.url, endpoint.proxy, endpoint.ca_file, self._env)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._transport.aclose()

    @asynccontextmanager
    async def request(
        self, method: str, body: bytes | None, headers: dict[str, str], url: httpx.URL | None = None
    ) -> AsyncIterator[httpx.Response]:
        timeouts = {"connect": CONNECT_SECONDS, "read": STALL_SECONDS, "write": STALL_SECONDS}
        headers, extensions = _HEADERS | headers | self._endpoint.headers, {"timeout": timeouts}
        request = httpx.Request(
            method, url or self._url, headers=headers, content=body, extensions=extensions
        )
        try:
            async with aclosing(await self._transport.handle_async_request(request)) as response:
                self._reached.add(self._url.host)
                yield response
        except (httpx.HTTPError, OSError) as error:
            raise self._network_error(error) from None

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


async def open_transport(
    url: str, proxy: str | None, ca_file: str | None, env: Mapping[str, str]
) -> httpx.AsyncHTTPTransport:
    """A pool for one chat: a pool for all of them costs quadratic time. `env` fills in what is not given."""
    proxy = proxy or _proxy_from(env, url)
    if any(urlsplit(each or "").scheme == "https" for each in (url, proxy)):
        tls = await anyio.to_thread.run_sync(
            _roots, ca_file or env.get("SSL_CERT_FILE"), env.get("SHADOW_TEST_CA")
        )
    else:
        tls = _NO_ROOTS
    try:
        through = (
            httpx.Proxy(proxy, ssl_context=tls if proxy.startswith("https:") else None) if proxy else None
        )
        limits = httpx.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS)
        return httpx.AsyncHTTPTransport(
            verify=tls, proxy=through, limits=limits, socket_options=_SOCKET_OPTIONS
        )
    except (ValueError, ImportError, httpx.InvalidURL):
        raise Failure("The proxy cannot be used: HTTPS_PROXY must be an http or https URL.") from None


def _proxy_from(env: Mapping[str, str], url: str) -> str | None:
    proxy, target = env.get("https_proxy") or env.get("HTTPS_PROXY"), urlsplit(url)
    exempt = {"no": env.get("no_proxy") or env.get("NO_PROXY", "")}
    if not proxy or target.scheme != "https" or proxy_bypass_environment(target.netloc, exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


_NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading roots takes 20 ms, and plain HTTP needs none.


def _roots(instead: str | None, also: str | None) -> ssl.SSLContext:
    files = [file for file in (instead, also) if file]
    if missing := [file for file in files if not os.path.isfile(file)]:  # Opening a FIFO would never end.
        raise Failure(f"The certificates in {missing[0]} cannot be read: it is not a file.")
    try:
        return _load_roots(instead, also, tuple(os.stat(file).st_mtime_ns for file in files))
    except OSError as error:
        raise Failure(f"The certificates in {' and '.join(files)} cannot be read: {explain(error)}") from None


@lru_cache(MAX_TLS_CONTEXTS)
def _load_roots(instead: str | None, also: str | None, _modified: tuple[int, ...]) -> ssl.SSLContext:
    system = ssl.get_default_verify_paths()
    if instead or system.cafile or system.capath:
        context = ssl.create_default_context(cafile=instead or None)
    else:
        context = httpx.create_ssl_context(trust_env=False)
    if also:
        context.load_verify_locations(also)
    return context
