"""The table of project services."""

from typing import Any

from shadowd.service import Service

SERVICES: tuple[Service[Any, Any], ...] = ()
