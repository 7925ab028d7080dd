"""What a chat keeps: its log, and what is derived from it or kept beside it."""
