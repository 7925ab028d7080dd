"""The model, as the rest of Shadow sees it."""

from collections.abc import Mapping
from typing import Self

import anyio
import httpx

from shadowd.jsonbytes import Json
from shadowd.model.client import Listener, ModelClient
from shadowd.model.formats.messages import Messages
from shadowd.model.network import open_transport
from shadowd.model.prompt import Prompt
from shadowd.model.reply import Reply
from shadowd.protocol.model import Endpoint
from shadowd.redaction import Redactor


class Model:
    """One model at one endpoint, and what has been spent on it. Query it inside `async with`."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        fields: Json,
        env: Mapping[str, str],
        retry_max: int,
        reached: set[str] | None = None,
    ) -> None:
        """`fields` go into each request. `reached` remembers the hosts that have answered this chat."""
        self.name, self.format = name, Messages()
        self.redactor = Redactor.for_headers(endpoint.headers)
        self.usage: dict[str, float] = {}
        self._endpoint, self._fields, self._env, self._retry_max = endpoint, fields, env, retry_max
        self._reached = set() if reached is None else reached

    async def __aenter__(self) -> Self:
        endpoint, url = self._endpoint, httpx.URL(self._endpoint.url)
        transport = await open_transport(endpoint.url, endpoint.proxy, endpoint.ca_file, self._env)
        maker = f"{self.format.name} {url.netloc.decode()} {self.name}"
        reached = url.host in self._reached
        self._client = ModelClient(
            transport, url, endpoint.headers, self._retry_max, reached, self.format, maker, self.redactor
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._client.reached:
            self._reached.add(self._client.url.host)
        with anyio.CancelScope(shield=True):
            await self._client.transport.aclose()

    async def query(self, prompt: Prompt, listener: Listener) -> Reply:
        """Raises ModelError once retrying cannot help. Replies and errors come without the key."""
        reply = await self._client.call(self.format.body(self.name, prompt, self._fields), listener)
        for name, count in reply.usage.items():
            if type(count) in (int, float):
                self.usage[name] = self.usage.get(name, 0) + count
        return reply
