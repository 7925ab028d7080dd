"""The one place that decides whether a call runs, is refused, or needs a person."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from shadowd.jsonbytes import Json
from shadowd.protocol.permissions import Decision, Effect, Grant, Permissions, Question
from shadowd.service import Caller

REFUSED = "The user refused this call. Do not try to get the same done in another way."

# Sends `tool.check`. There is no question if the host decides for itself.
Ask = Callable[[Question | None], Awaitable[Decision]]


@dataclass(frozen=True)
class Action:
    """A call as the policy sees it."""

    tool: str
    input: Json
    effect: Effect
    target: Path | None = None  # The file that it would change, with symlinks resolved.
    fails: bool = False  # Its preview has shown that it would fail, and change nothing.


@dataclass(frozen=True)
class Verdict:
    """Whether a call runs."""

    denial: str | None = None  # What the model is told instead of a result.
    input: Json | None = None  # Replaces the model's.


class Policy:
    """The permissions of one turn, which its branches share."""

    def __init__(self, given: Permissions | None, caller: Caller, data_dir: Path, check_reads: bool) -> None:
        given = given or Permissions.model_construct()
        self._grants = None if given.grants is None else set(given.grants)
        self._can_ask, self._check_reads = given.can_ask, check_reads
        self._caller, self._data_dir = caller, data_dir

    async def decide(self, action: Action, ask: Ask) -> Verdict:
        if self._grants is None:
            if action.effect == "read" and not self._check_reads:
                return Verdict()
            return _verdict(await ask(None), "Denied.")
        reason = self._more_than_an_edit(action)
        needed: list[Grant] = [] if action.effect == "read" else [action.effect]
        if reason:
            needed.append("shell")
        missing = [grant for grant in needed if grant not in self._grants]
        if missing and not self._can_ask:
            return Verdict(f"Not allowed: this run was started without --allow {missing[0]}.")
        if not missing or action.fails:
            return Verdict()
        always = " and ".join({"edit": "edits", "shell": "commands"}[grant] for grant in missing)
        decision = await ask(
            Question(reason=reason and f"This file is {reason}.", grants=missing, always=always)
        )
        if decision.decision == "allow" and decision.always:
            self._grants.update(missing)
        return _verdict(decision, REFUSED)

    def _more_than_an_edit(self, action: Action) -> str | None:
        """Writing to some places is as good as running a command."""
        if action.effect != "edit":
            return None
        if action.target is None:
            return None if action.fails else "of unknown location"
        cwd, chats = self._caller.cwd.resolve(), self._data_dir.resolve()
        if not action.target.is_relative_to(cwd):
            return "outside the working folder"
        if cwd.is_relative_to(chats):  # As with `--data-dir .`, which leaves the project a project.
            chats /= "sessions"
        own = [folder.resolve() for folder in (chats, *vars(self._caller.runtime.folders).values())]
        home = Path(self._caller.client.env.get("HOME") or Path.home()).resolve()
        # A symlink may lead from such a place as well as to it.
        for path in (action.target, Path(os.path.normpath(cwd / action.input["file_path"]))):
            if ".git" in str(path).lower().split("/"):
                return "in a .git folder"
            if any(map(path.is_relative_to, own)):
                return "in one of Shadow's own folders"
            if str(path).startswith(os.path.join(home, ".")):
                return "a hidden entry of the home folder"
        return None


def _verdict(decision: Decision, plain_no: str) -> Verdict:
    if decision.decision == "deny":
        return Verdict(decision.message or plain_no)
    return Verdict(input=decision.input)
