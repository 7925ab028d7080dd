"""The loop, the context engine and Branch."""
