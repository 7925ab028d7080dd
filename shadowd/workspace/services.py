"""The table of code-intelligence services. Those with a tool are offered in this order."""

from typing import Any

from shadowd.service import Service

SERVICES: tuple[Service[Any, Any], ...] = ()
