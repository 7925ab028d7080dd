"""The `shadow` command, and what the other front ends share with it."""

from shadow_client.cli.main import main

__all__ = ["main"]
