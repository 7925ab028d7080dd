"""Joins the index, language servers and embeddings for a project."""
