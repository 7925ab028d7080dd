"""Finding and running ripgrep. It runs below a worker, so killing the worker ends it too."""

import os
import subprocess
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.ignore import has_rule_behind_bom, in_repository
from shadowd.files.project import find_program, project_root

CHUNK_BYTES = 256 * 1024
MAX_COMPLAINT_BYTES = 2000


def find_ripgrep(env: Mapping[str, str], cwd: Path) -> Path | None:
    """None also where it would list ignored files, so that our own walk does the work."""
    project = project_root(cwd)
    return None if has_rule_behind_bom(project) else find_program("rg", env, project)


def walk_options(root: str) -> list[str]:
    """What makes ripgrep, run in `root`, visit the same files as our own walk."""
    # Inside a repository, `--no-require-git` would bring in the ignore files of the folders around it.
    outside = [] if in_repository(root) else ["--no-require-git"]
    return ["--hidden", "--no-ignore-global", "--glob=!.git", *outside]


def run_ripgrep(rg: Path, arguments: Sequence[str], cwd: str) -> Generator[bytes, None, None]:
    """Its output as it comes. Files that it cannot read are passed over; any other complaint is a Failure."""
    with subprocess.Popen(
        [rg, "--no-config", "--no-messages", "--no-ignore-messages", *arguments],
        cwd=cwd,
        env={},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdout and process.stderr
        try:
            while chunk := os.read(process.stdout.fileno(), CHUNK_BYTES):
                yield chunk
            complaint = process.stderr.read(MAX_COMPLAINT_BYTES).decode(errors="replace").strip()
            process.stderr.close()
            code = process.wait()
        finally:
            process.kill()
    if code not in (0, 1) and (complaint or code != 2):
        raise Failure(complaint or f"{rg} ended with code {code}. Repair it, or take it off PATH.")
