"""Runs git on a repository without running any program that the repository configures."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.project import find_program, trusted_path
from shadowd.processes.children import Completed
from shadowd.service import Caller

TIMEOUT_SECONDS = 10
MAX_OUTPUT_BYTES = 64 * 1024
MAX_COMPLAINT_CHARS = 500

_INHERITED = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "SUDO_UID")
_ENV = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    # A partial clone fetches what it lacks, through whatever transport the repository names.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "SHADOW_NOTHING": "",
}
_SETTINGS = (
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.quotePath=false",
    "diff.autoRefreshIndex=false",  # Or `git diff` writes the index.
    "log.showSignature=false",
)
DIFF_OPTIONS = (
    "--no-ext-diff",
    "--no-textconv",
    # Looking inside a submodule would run git there, under that repository's filters.
    "--ignore-submodules=dirty",
    "--submodule=short",
    "--no-color",
    "--src-prefix=a/",
    "--dst-prefix=b/",
)


@dataclass(frozen=True)
class Git:
    """The git command of one repository, with all that could run a program switched off."""

    caller: Caller
    project: Path
    command: tuple[str, ...]
    env: dict[str, str]

    @classmethod
    async def open(cls, caller: Caller, project: Path) -> "Git":
        if not os.path.exists(project / ".git"):
            raise Failure(f"{project} is not in a git repository. Run this in one, or run `git init`.")
        program = find_program("git", caller.client.env, project)
        if program is None:
            raise Failure("git is not on PATH outside the project. Install it and try again.")
        options = ["--no-pager", "--literal-pathspecs", f"--work-tree={project}"]
        options += [word for setting in _SETTINGS for word in ("-c", setting)]
        theirs = caller.client.env
        env = _ENV | {name: theirs[name] for name in _INHERITED if name in theirs}
        env["PATH"] = os.pathsep.join(map(str, trusted_path(theirs, project)))
        env["GIT_CEILING_DIRECTORIES"] = str(project.parent)
        git = cls(caller, project, (str(program), *options), env)
        return replace(git, command=(*git.command, *await git._filters_off()))

    async def run(self, *arguments: str, also_fine: int = 0) -> Completed:
        done = await self.caller.runtime.processes.run(
            [*self.command, *arguments],
            cwd=self.project,
            env=self.env,
            timeout=TIMEOUT_SECONDS,
            max_bytes=MAX_OUTPUT_BYTES,
        )
        if done.timed_out:
            raise Failure(f"git {arguments[0]} took more than {TIMEOUT_SECONDS} s. Name a narrower path.")
        if done.exit_code not in (0, also_fine) and not done.truncated:
            complaint = " ".join(done.stderr.decode(errors="replace").split())
            raise Failure(f"git {arguments[0]} failed: {complaint[:MAX_COMPLAINT_CHARS]}")
        return done

    async def _filters_off(self) -> list[str]:
        """git has no switch for all filters, so each that is configured is emptied by name."""
        listing = await self.run("config", "--null", "--name-only", "--get-regexp", r"^filter\.", also_fine=1)
        if listing.truncated:
            raise Failure("The repository configures too many filters to switch off. See its .git/config.")
        filters = {os.fsdecode(key).rpartition(".")[0] for key in listing.stdout.split(b"\0") if key}
        # Unlike -c, this form is right for a name that holds "=".
        return [
            f"--config-env={name}.{key}=SHADOW_NOTHING"
            for name in sorted(filters)
            for key in ("clean", "smudge", "process", "required")
        ]
