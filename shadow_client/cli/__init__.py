"""The `shadow` command."""
