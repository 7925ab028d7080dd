"""Where Shadow keeps things, and the user's `config.yaml`."""
