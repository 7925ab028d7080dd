"""Chooses the command of a job that was given none."""

from pathlib import Path

from shadowd.errors import Failure
from shadowd.project.survey import survey_manifests
from shadowd.service import Caller


async def detect_command(caller: Caller, project: Path) -> tuple[str, Path]:
    """The single likely test command, and its folder."""
    report = await caller.runtime.workers.run(survey_manifests, project)
    found = [(each["command"], project / each["cwd"]) for each in report["test_commands"]]
    at_root = [(command, folder) for command, folder in found if folder == project]
    around_here = [
        (command, folder) for command, folder in found if caller.cwd.resolve().is_relative_to(folder)
    ]
    # Were it readable, it would have been chosen: a nested package's tests are no stand-in for the root's.
    broken = [each["path"] for each in report["manifests"] if each.get("broken") and "/" not in each["path"]]
    if broken and not at_root:
        reason = next(warning for warning in report["warnings"] if warning.startswith(f"{broken[0]} "))
        raise Failure(f"{reason} Correct it, or give the test command.")
    candidates = at_root or around_here or found
    if not candidates:
        raise Failure(f"No test command was found in {project}. Give one, such as `make check`.", "not_found")
    if len(candidates) > 1:
        listed = ", ".join(f"`{command}` in {folder.relative_to(project)}" for command, folder in candidates)
        raise Failure(f"Several test commands would fit: {listed}. Give the one you mean.", "conflict")
    return candidates[0]
