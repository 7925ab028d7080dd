"""How to reach an endpoint: its proxy and the roots that its certificate must chain to."""

import os
import ssl
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import anyio.to_thread
import httpx

from shadowd.errors import Failure, explain

MAX_TLS_CONTEXTS = 8
KEEP_ALIVE_SECONDS = 60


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
        return httpx.AsyncHTTPTransport(verify=tls, proxy=through, limits=limits)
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
