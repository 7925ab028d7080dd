"""A client for the Shadow daemon, on the standard library alone.

The names below are the public ones. `docs/hosts.md` shows them at work.
"""

from shadow_client.connection import Connection
from shadow_client.discovery import connect
from shadow_client.errors import ShadowError
from shadow_client.protocol import Event, Json

__all__ = ["Connection", "Event", "Json", "ShadowError", "connect"]
