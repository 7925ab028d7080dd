"""A file for each API that models are called through, and the interface that they share."""
