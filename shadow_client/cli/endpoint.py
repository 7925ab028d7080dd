"""The old name of `redaction`."""

from shadow_client.cli.redaction import redacted as redacted
