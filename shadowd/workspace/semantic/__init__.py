"""Semantic search: ranking by embeddings."""
