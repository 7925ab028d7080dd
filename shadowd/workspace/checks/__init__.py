"""Finding out what a change broke."""
