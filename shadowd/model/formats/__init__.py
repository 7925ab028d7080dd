"""A file for each API that models are called through, and what they share."""
