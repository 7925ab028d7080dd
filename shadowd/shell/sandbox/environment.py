"""The variables of a sandboxed command: no secrets, and caches that it can write."""

import os
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path

SCRIPT_VARIABLE = "SHADOW_SCRIPT"  # It carries the command itself.
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(?:OR)?D|PASSPHRASE|(?:TOKEN|CREDENTIAL|(?:API|ACCESS|PRIVATE)_?KEY)S?(?![A-Z])"
    r"|_(?:KEY|KEY_ID|PAT|PASS|PWD|AUTH|COOKIE|DSN)\Z|\AOP_SESSION|\ABW_SESSION",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"://[^/\s@:]*:[^/\s@]+@")
_SERVICES = {
    "SSH_AUTH_SOCK",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "TMUX",
    "XDG_RUNTIME_DIR",
}
# Where build tools keep their downloads: the variable that moves it, and its place in the home folder.
_PACKAGE_STORES = {"CARGO_HOME": ".cargo", "GOPATH": "go", "GRADLE_USER_HOME": ".gradle", "": ".m2"}
# Each would have the user asked about a host that the work does not need.
_NO_UPDATE_CHECKS = {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
_CACHES = (
    "XDG_CACHE_HOME",
    "npm_config_cache",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "GOCACHE",
    "BUN_INSTALL_CACHE_DIR",
)


def package_stores(env: Mapping[str, str]) -> dict[str, Path]:
    """Those that the user has. Without them, nothing would build on a closed network."""
    home = Path(env.get("HOME") or Path.home())
    stores = {name: Path(env.get(name) or home / folder) for name, folder in _PACKAGE_STORES.items()}
    stores["GOPATH"] /= "pkg"  # Its `src` may hold projects.
    return {name: path.resolve() for name, path in stores.items() if path.is_absolute() and path.is_dir()}


def sandboxed(
    env: Mapping[str, str], keep: Collection[str], cache: Path, stores: Collection[str]
) -> dict[str, str]:
    wanted = {*keep, SCRIPT_VARIABLE}
    kept = {name: value for name, value in env.items() if name in wanted or not _is_withheld(name, value)}
    if os.geteuid() == 0:  # Root's tar gives files to their first owners, and here it may not.
        kept["TAR_OPTIONS"] = f"--no-same-owner {env.get('TAR_OPTIONS', '')}"
    moved = [*_CACHES, *(name for name in _PACKAGE_STORES if name and name not in stores)]
    return kept | _NO_UPDATE_CHECKS | {name: f"{cache}/{name.lower()}" for name in moved}


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return name in _SERVICES or bool(_SECRET_NAME.search(name))


def _is_withheld(name: str, value: str) -> bool:
    return bool(_is_secret_name(name) or _LOGIN_IN_URL.search(value))
