"""A project's notes, which join the built-in prompt once the user trusts the project."""

import os
from pathlib import Path, PurePath

from shadowd.config.settings import Settings
from shadowd.project.confined import read_under

NOTES = PurePath(".shadow/memory/project.md")
MAX_NOTES_BYTES = 16 * 1024


def names_project(entry: str, project: Path) -> bool:
    """Whether an entry of `trusted_workspaces` means this project. Trust does not reach nested ones."""
    path = os.path.expanduser(entry)
    return os.path.isabs(path) and "\0" not in path and os.path.realpath(path) == str(project)


def is_trusted(settings: Settings, project: Path) -> bool:
    return any(names_project(entry, project) for entry in settings.trusted_workspaces)


def trusted_notes(settings: Settings, project: Path) -> str:
    """Empty if the project is not trusted, or has no notes that can be read."""
    if not is_trusted(settings, project):
        return ""
    try:
        data, _ = read_under(project, NOTES, MAX_NOTES_BYTES)
    except OSError:
        return ""
    return data.decode("utf-8-sig", "replace").strip()
