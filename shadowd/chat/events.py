"""How a chat speaks to the host that drives it, and to those who watch."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Protocol

from shadowd.jsonbytes import Json


class Peer(Protocol):
    def notify(self, method: str, params: Json) -> None: ...

    def notify_watcher(self, method: str, params: Json) -> None: ...

    async def request(self, method: str, params: Json) -> object: ...

    async def caught_up(self) -> None: ...


@dataclass(frozen=True)
class Channel:
    host: Peer
    watchers: Collection[Peer]
    tags: Json  # `session`, and where they apply `turn` and `branch`.

    def tagged(self, **tags: str) -> "Channel":
        return replace(self, tags=self.tags | tags)

    def notify(self, method: str, **params: object) -> None:
        self.host.notify(method, self.tags | params)
        self.notify_watchers(method, skip=self.host, **params)

    def notify_watchers(self, method: str, skip: Peer | None = None, **params: object) -> None:
        for watcher in self.watchers:
            if watcher is not skip:
                watcher.notify_watcher(method, self.tags | params)

    async def request(self, method: str, **params: object) -> object:
        return await self.host.request(method, self.tags | params)
