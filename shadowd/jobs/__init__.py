"""Test jobs: one exact command each, approved, queued by project and remembered."""
