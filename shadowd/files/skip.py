"""The folders that hold none of a project's own source, whether or not git ignores them."""

import os

VERSION_CONTROL_FOLDERS = frozenset({".git", ".hg", ".jj", ".svn"})
# Only a package manager or an interpreter writes in these.
INSTALLED_FOLDERS = frozenset({"node_modules", "bower_components", "site-packages", "__pycache__", "Pods"})
_ALSO_PACKAGES = frozenset({"build", "dist", "target", "venv"})  # Names that a Python package may well have.
SKIPPED_FOLDERS = INSTALLED_FOLDERS | _ALSO_PACKAGES | {"vendor", "htmlcov"}


def is_skipped(folder: os.PathLike[str] | str) -> bool:
    """Whether the folder is hidden, or holds dependencies, an environment or what a build made."""
    name = os.path.basename(folder)
    if name in _ALSO_PACKAGES:
        return not os.path.lexists(f"{folder}/__init__.py")
    by_name = name in SKIPPED_FOLDERS or name.startswith(".") or name.endswith(".egg-info")
    return by_name or os.path.lexists(f"{folder}/pyvenv.cfg")
