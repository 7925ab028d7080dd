"""Shell commands: starting them, background tasks, and their output."""
