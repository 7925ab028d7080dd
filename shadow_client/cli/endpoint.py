"""Which endpoint the environment's key selects, and keeping that key off the screen."""

import os
import re
from collections.abc import Mapping

from shadow_client import Json, ShadowError
from shadow_client.paths import KEY_VARIABLES

API_VERSION = "2023-06-01"
# A placeholder such as "none" is an ordinary word, and hiding it would garble the output.
MIN_SECRET_CHARS = 8
MAX_PORT = 65535

# In the order of `KEY_VARIABLES`: the URL, the header, and what precedes the key in it.
_PROVIDERS = (
    ("https://api.anthropic.com/v1/messages", "x-api-key", ""),
    ("https://openrouter.ai/api/v1/messages", "Authorization", "Bearer "),
)


def endpoint(base_url: str | None, env: Mapping[str, str]) -> Json:
    """The `endpoint` of `turn.start`. The daemon takes the proxy from the connection's environment."""
    for variable, (url, header, scheme) in zip(KEY_VARIABLES, _PROVIDERS, strict=True):
        if not (key := env.get(variable, "").strip()):
            continue
        if not (key.isascii() and key.isprintable()):
            raise ShadowError(f"{variable} holds a character that no key has; copy the key again", "usage")
        chosen = {
            "url": url if base_url is None else messages_url(base_url),
            "headers": {header: scheme + key, "anthropic-version": API_VERSION},
        }
        roots = env.get("SSL_CERT_FILE")
        return chosen | {"ca_file": os.path.abspath(roots)} if roots else chosen
    raise ShadowError(
        f"no API key: set {' or '.join(KEY_VARIABLES)} (to any value, for a server that needs none)", "usage"
    )


def messages_url(base_url: str) -> str:
    parts = re.fullmatch(r"((?i:https?)://[^/?#\s]+)([^?#\s]*)(\S*)", base_url.strip())
    port = parts and re.search(r":([^:/@\]]+)$", parts[1])
    if not parts or (port and not (port[1].isdecimal() and 0 < int(port[1]) <= MAX_PORT)):
        raise ShadowError("--base-url must be an http or https URL, such as http://localhost:8080", "usage")
    origin, path, query = parts.groups()
    if not path.strip("/"):
        path = "/v1/messages"
    elif path.rstrip("/").endswith("/v1"):
        path = path.rstrip("/") + "/messages"
    return origin + path + query


def redacted(text: str) -> str:
    for variable in KEY_VARIABLES:
        if len(key := os.environ.get(variable, "").strip()) >= MIN_SECRET_CHARS:
            text = text.replace(key, "[redacted]")
    return text
