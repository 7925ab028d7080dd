"""A client for the Shadow daemon, on the standard library alone.

The names below are the public ones. `docs/embedding.md` shows them at work.
"""

from shadow_client.attach import connect
from shadow_client.connection import Connection, Event, Json
from shadow_client.errors import ShadowError

__all__ = ["Connection", "Event", "Json", "ShadowError", "connect"]
