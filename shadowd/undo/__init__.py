"""Earlier contents of files, and restoring them."""
