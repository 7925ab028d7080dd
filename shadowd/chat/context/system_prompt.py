"""The built-in system prompt: a few rules, the project's own instructions, and the repository map."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from shadowd.errors import Failure, explain
from shadowd.files.project import project_root
from shadowd.files.reader import open_regular
from shadowd.files.secret import is_secret
from shadowd.files.text import decode, is_binary, with_newlines
from shadowd.project.notes import trusted_notes
from shadowd.service import Caller

MAX_INSTRUCTION_BYTES = 64 * 1024
MAP_WAIT_SECONDS = 4
MAP_WINDOW_SHARE = 32
NO_MAP_UP_TO_WINDOW = 8192
RULES = """\
You are Shadow, a coding agent. You work in {cwd}.

- Look before you change: search, then read what matters. Make independent calls together in one step.
- Make the smallest change that does the whole job, in the style of the code around it.
- Check your work by running the project's tests, and say so if you could not.
- Do nothing destructive or irreversible that the user did not ask for.
- End with a brief, plain answer: what you did, and anything that the user should know."""

log = logging.getLogger(__name__)


def instructions(caller: Caller) -> list[str]:
    root = project_root(caller.cwd)
    sections = [RULES.format(cwd=caller.cwd), *_instruction_files(root, caller.cwd.resolve())]
    with suppress(Failure):  # A bad config.yaml trusts no project.
        sections.append(trusted_notes(caller.runtime.settings(), root))
    return sections


async def repository_map(caller: Caller, task: str, window: int | None, edited: Sequence[Path]) -> str | None:
    """The map's section, which may be empty, or None if it is not ready in time."""
    try:
        tokens = caller.runtime.settings().code_intel.repo_map_tokens
        if window:
            tokens = min(tokens, window // MAP_WINDOW_SHARE) if window > NO_MAP_UP_TO_WINDOW else 0
        if not tokens:
            return ""
        from shadowd.workspace.prompt_map import map_for_prompt

        with anyio.move_on_after(MAP_WAIT_SECONDS):
            text = await map_for_prompt(caller, task, tokens, edited)
            return text and f"Repository map (the main definitions, with their lines):\n{text}"
    except Exception as error:  # The turn goes on without it.
        log.warning("no repository map for %s: %s", caller.cwd, explain(error))
    return None


def _instruction_files(root: Path, cwd: Path) -> Iterator[str]:
    for folder in reversed([each for each in (cwd, *cwd.parents) if each.is_relative_to(root)]):
        path = next((p for p in (folder / "AGENTS.md", folder / "CLAUDE.md") if os.path.isfile(p)), None)
        # A link must not send the model a file from outside the project, or one of its secrets.
        if (
            path
            and path.resolve().is_relative_to(root)
            and not is_secret(str(path.resolve().relative_to(root)))
        ):
            yield _instructions_in(path)


def _instructions_in(path: Path) -> str:
    unreadable = f"{path} holds instructions, but could not be read. Tell the user why:"
    try:
        with open_regular(path.resolve()) as file:
            data, more = file.read(MAX_INSTRUCTION_BYTES), file.read(1)
    except OSError as error:
        return f"{unreadable} {error.strerror}."
    if is_binary(data):
        return f"{unreadable} it is binary, or UTF-16 without a byte order mark. It should be UTF-8."
    text = with_newlines(decode(data)).strip()
    ending = "\n[Cut short here. Read the file for the rest.]" if more else ""
    return text and f"Instructions from {path}:\n{text}{ending}"
