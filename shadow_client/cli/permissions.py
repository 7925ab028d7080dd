"""What a call needs before it may run. `run` and `acp` differ only in how they ask the person."""

import os
from collections.abc import Iterable

from shadow_client import Json

GRANTS = {"edit": "edits", "shell": "commands"}  # Each with what a person calls it.
ALLOW: Json = {"decision": "allow"}
REFUSED: Json = {
    "decision": "deny",
    "message": "The user refused this call. Do not try to get the same done in another way.",
}


def not_allowed(missing: list[str]) -> Json:
    """The decision when there is nobody to ask."""
    return {"decision": "deny", "message": f"Not allowed: this run was started without --allow {missing[0]}."}


def in_words(grants: list[str]) -> str:
    return " and ".join(GRANTS[grant] for grant in grants)


def worth_asking(check: Json) -> bool:
    """A call whose check carries `error` fails whatever the answer is, and changes nothing."""
    return "error" not in check


class Policy:
    def __init__(self, granted: Iterable[str], cwd: str, daemon: Json) -> None:
        """`daemon` is `Connection.info`, which names Shadow's own folders."""
        self.granted = set(granted)
        self._cwd = os.path.realpath(cwd)
        self._home = os.path.realpath(os.path.expanduser("~"))
        chats = os.path.realpath(daemon["data_dir"])
        if _is_within(self._cwd, chats):  # As with `--data-dir .`, which leaves the project a project.
            chats = os.path.join(chats, "sessions")
        self._own_folders = [os.path.realpath(folder) for folder in (chats, *daemon["own_folders"])]

    @property
    def allows_all(self) -> bool:
        return self.granted.issuperset(GRANTS)

    def missing(self, check: Json) -> list[str]:
        """The grants that this `tool.check` needs and does not have."""
        if check["effect"] == "read":
            return []
        if check["effect"] != "edit":
            needed = ["shell"]
        else:
            needed = ["edit", "shell"] if self.why_more_than_an_edit(check) else ["edit"]
        return [grant for grant in needed if grant not in self.granted]

    def why_more_than_an_edit(self, check: Json) -> str | None:
        """Writing to some places is as good as running a command."""
        if "path" not in check:
            return "of unknown location" if worth_asking(check) else None
        path = check["path"]
        if not _is_within(path, self._cwd):
            return "outside the working folder"
        # A symlink may lead from such a place as well as to it.
        named = os.path.normpath(os.path.join(self._cwd, check["call"]["input"].get("file_path", path)))
        for each in (path, named):
            if ".git" in each.lower().split("/"):
                return "in a .git folder"
            if any(_is_within(each, folder) for folder in self._own_folders):
                return "in one of Shadow's own folders"
            if each.startswith(os.path.join(self._home, ".")):
                return "a hidden entry of the home folder"
        return None


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
