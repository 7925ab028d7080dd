"""The variables of a sandboxed command: no secrets, and caches that it can write."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

SCRIPT_VARIABLE = "SHADOW_SCRIPT"  # It carries the command itself.
_SECRET_NAME = re.compile(
    r"(?:TOKENS?|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|API_KEYS?|PRIVATE_KEY)(?:_|\Z)"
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
    kept = {
        name: value
        for name, value in env.items()
        if name in keep
        or name == SCRIPT_VARIABLE
        or not (name in _SERVICES or _SECRET_NAME.search(name) or _LOGIN_IN_URL.search(value))
    }
    moved = [*_CACHES, *(name for name in _PACKAGE_STORES if name and name not in stores)]
    return kept | {name: f"{cache}/{name.lower()}" for name in moved}
