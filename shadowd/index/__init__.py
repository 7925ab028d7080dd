"""The code index: parsing, symbols, the repository map and keyword search."""
