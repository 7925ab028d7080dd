"""Asks a provider which models it has."""

import time
from collections.abc import Mapping

import anyio
import httpx

from shadowd.errors import Failure
from shadowd.jsonbytes import decode
from shadowd.model.failures import http_error
from shadowd.model.network import Connection
from shadowd.model.providers import Route
from shadowd.model.response import read_body
from shadowd.protocol.model import Endpoint, ListedModel

DEADLINE_SECONDS = 30
MAX_PAGES = 50
_WINDOW_FIELDS = (
    "max_input_tokens",
    "context_length",
    "context_window",
    "max_context_length",
    "max_model_len",
)


async def list_models(route: Route, endpoint: Endpoint, env: Mapping[str, str]) -> list[ListedModel]:
    base = httpx.URL(route.base_url)
    url = base.copy_with(path=base.path.rstrip("/") + "/models")
    connection, models = Connection(endpoint, env, set()), dict[str, ListedModel]()
    await connection.open()
    try:
        with anyio.fail_after(DEADLINE_SECONDS):
            for _ in range(MAX_PAGES):
                entries, last_id = await _page(connection, url)
                models |= {model.id: model for model in entries}
                if not last_id:
                    break
                url = url.copy_set_param("after_id", last_id)
    except TimeoutError:
        raise Failure(f"{url.netloc.decode()} did not list its models within {DEADLINE_SECONDS} s") from None
    finally:
        await connection.aclose()
    return [models[name] for name in sorted(models)]


async def _page(connection: Connection, url: httpx.URL) -> tuple[list[ListedModel], str | None]:
    """Its models, and the id to go on from if there are more."""
    async with connection.request("GET", None, {"accept": "application/json"}, url) as response:
        text = (await read_body(response)).decode(errors="replace")
    if not response.is_success:
        raise http_error(response.status_code, response.headers, text, time.time())
    try:
        page = decode(text)
        page = {"data": page} if isinstance(page, list) else page
        models = []
        for entry in page["data"] or ():
            window = next((entry[name] for name in _WINDOW_FIELDS if type(entry.get(name)) is int), None)
            models.append(ListedModel(id=entry["id"].removeprefix("models/"), context_tokens=window or None))
        return models, str(page["last_id"]) if page.get("has_more") else None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Failure(f"{url.netloc.decode()}{url.path} is not a list of models. Check --base-url.") from None
