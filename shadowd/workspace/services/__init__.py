"""The code-intelligence services: one file for each question that can be asked of a project."""
