"""The Shadow daemon."""

__version__ = "0.1.0"
