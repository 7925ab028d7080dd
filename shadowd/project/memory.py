"""A project's notes, which join the built-in prompt once the user trusts the project."""

from pathlib import Path

from shadowd.config.settings import Settings
from shadowd.files.confined import read_under
from shadowd.files.text import decode, with_newlines
from shadowd.permissions.trust import is_trusted
from shadowd.project.notes import MAX_NOTES_BYTES, NOTES


def trusted_notes(settings: Settings, project: Path) -> str:
    """Empty if the project is not trusted, or has no notes that can be read."""
    if not is_trusted(settings, project):
        return ""
    try:
        data, _ = read_under(project, NOTES, MAX_NOTES_BYTES)
    except OSError:
        return ""
    return with_newlines(decode(data)).strip()
