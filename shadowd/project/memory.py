"""Moved to `notes`."""

from shadowd.project.notes import trusted_notes as trusted_notes
