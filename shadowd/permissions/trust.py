"""`shadow trust`: the projects whose notes are believed, and whose tests an MCP client may ask for."""

import os
from pathlib import Path

from pydantic import Field

from shadowd.config.folders import make_private
from shadowd.config.settings import Settings
from shadowd.errors import Failure
from shadowd.files.project import project_root
from shadowd.service import Caller, Service
from shadowd.validation import OsText, Schema


class Change(Schema):
    revoke: bool = Field(default=False, description="Take the trust back.")


class Standing(Schema):
    project: OsText
    trusted: bool


def is_trusted(settings: Settings, project: Path) -> bool:
    return bool(_entries_for(settings, project))


def require_trust(caller: Caller, project: Path) -> None:
    if not is_trusted(caller.runtime.settings(), project):
        raise Failure(f"{project} is not a trusted project. If you trust it, run `shadow trust` there.")


def _entries_for(settings: Settings, project: Path) -> list[str]:
    """Trust in a folder does not reach the repositories below it, which may be anybody's."""
    paths = {entry: os.path.expanduser(entry) for entry in settings.trusted_workspaces if "\0" not in entry}
    return [
        entry for entry, path in paths.items() if path[:1] == "/" and os.path.realpath(path) == str(project)
    ]


async def _trust(change: Change, caller: Caller) -> Standing:
    from shadowd.permissions import trust_list

    runtime, project = caller.runtime, project_root(caller.cwd)
    entries = _entries_for(runtime.settings(), project)
    if change.revoke and entries:
        await runtime.workers.run(trust_list.remove, runtime.config.path, entries)
    elif not change.revoke and not entries:
        make_private(runtime.folders.config)
        await runtime.workers.run(trust_list.add, runtime.config.path, str(project))
    return Standing(project=str(project), trusted=not change.revoke)


TRUST = Service(
    method="project.trust",
    description="Adds the project to `trusted_workspaces` in config.yaml, or removes it.",
    arguments=Change,
    result=Standing,
    run=_trust,
    render=lambda standing: f"{standing.project} is {'trusted' if standing.trusted else 'not trusted'}.",
)
