"""A model of every protocol message; the source of `schemas/`."""
