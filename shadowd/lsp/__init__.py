"""Language servers: the client, the pool and one recipe per language."""
