"""What is particular to each language server."""
