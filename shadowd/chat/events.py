"""How a chat speaks to the connections that are attached to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import anyio

from shadowd.errors import Failure
from shadowd.jsonbytes import Json
from shadowd.protocol.events import InChat
from shadowd.validation import Schema, parse

A = TypeVar("A", bound=Schema)


class Peer(Protocol):
    """The sending side of a connection."""

    def notify(self, method: str, params: Mapping[str, object]) -> None: ...

    def notify_watcher(self, method: str, params: Mapping[str, object]) -> None: ...

    def request(self, method: str, params: Mapping[str, object], on_reply: Callable[[Json], None]) -> int: ...

    def withdraw(self, request_id: int) -> None: ...

    async def caught_up(self) -> None: ...


class Audience:
    """A chat's connections: the host that drives it, if any, and those that watch."""

    def __init__(self) -> None:
        self.host: Peer | None = None
        self.watchers: set[Peer] = set()

    def notify(self, method: str, params: InChat, to_host: bool) -> None:
        host = self.host if to_host else None
        if host:
            host.notify(method, params)
        for watcher in self.watchers - {host}:
            watcher.notify_watcher(method, params)

    async def request(self, method: str, params: InChat) -> object:
        """The host's result. The request is sent at once, even in a scope that is already cancelled."""
        host = self.host
        assert host
        reply, answered = Json(), anyio.Event()

        def take(line: Json) -> None:
            reply.update(line)
            answered.set()

        request_id = host.request(method, params, take)
        try:
            await answered.wait()
        finally:
            host.withdraw(request_id)
        match reply.get("error"):
            case None:
                return reply.get("result")
            case {"message": message} | message:
                raise Failure(f"The host failed to answer {method}: {message}")

    async def caught_up(self) -> None:
        if self.host:
            await self.host.caught_up()


@dataclass(frozen=True)
class Events:
    """Sends a chat's events, tagged with the chat, turn and branch that they come from."""

    audience: Audience
    tags: InChat

    def tagged(self, tags: InChat) -> "Events":
        return replace(self, tags=self.tags | tags)

    def notify(self, method: str, params: InChat, to_host: bool = True) -> None:
        self.audience.notify(method, self.tags | params, to_host)

    async def request(self, method: str, params: InChat) -> object:
        return await self.audience.request(method, self.tags | params)

    async def ask(self, method: str, params: InChat, answer: type[A]) -> A:
        reply = await self.request(method, params)
        try:
            return parse(answer, reply)
        except Failure as error:
            raise Failure(f"The call failed, as the host's reply to {method} is not valid: {error}") from None
