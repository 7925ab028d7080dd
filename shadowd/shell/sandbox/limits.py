"""What is writable, protected and hidden in a project. The sandbox and the file tools both obey this."""

import hashlib
import os
import re
import stat
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from shadowd.config.folders import APP, Folders
from shadowd.config.settings import Settings
from shadowd.files.project import project_root
from shadowd.files.secret import is_secret
from shadowd.service import Caller
from shadowd.shell.sandbox.git import find_repository

TMP = Path("/tmp")
MAX_REMEMBERED = 64
INSTALLATION = "part of Shadow's installation"

_CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .password-store .pki .mozilla .thunderbird .terraform.d .codex
    .netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf .s3cfg .vault-token .env .Xauthority .claude.json
    .bash_history .zsh_history .claude/.credentials.json .cargo/credentials .cargo/credentials.toml
    .gem/credentials .m2/settings.xml .gradle/gradle.properties .cache/huggingface/token .local/share/keyrings
""".split()  # noqa: SIM905
_CONFIG_CREDENTIALS = "gh glab-cli gcloud op rclone sops git/credentials google-chrome chromium".split()  # noqa: SIM905
_SYSTEM_CREDENTIALS = ("/etc/shadow", "/etc/gshadow", "/etc/ssl/private")
_PROJECT_SETTINGS = (".shadow", ".claude", ".codex", ".mcp.json")
_TEMPLATE = re.compile(r"[._-](?:example|sample|template|dist)\Z")
_PACKAGE_PARENT = Path(__file__).parents[3]

Stamp = tuple[int, int] | None
AskHost = Callable[[str, int], Awaitable[bool]]


@dataclass(frozen=True)
class Confinement:
    """How one command is to be confined."""

    read_only: bool = False  # Only its temporary and cache folders are writable.
    ask_host: AskHost | None = None  # For a host that `sandbox.network` lacks. None refuses it.
    protect: tuple[Path, ...] = ()
    hide: tuple[Path, ...] = ()
    hide_matching: tuple[re.Pattern[str], ...] = ()  # Files of the project, by their absolute paths.


@dataclass(frozen=True)
class Limits:
    """The limits in one project. Its paths are resolved, and need not exist."""

    project: Path
    holds_home: bool  # It is then no project to write in, or to search through.
    cache: Path  # For the project's sandboxed commands alone.
    git: Path | None
    writable: tuple[Path, ...]
    protected: Mapping[Path, str]  # With what each is, in a few words.
    hidden: tuple[Path, ...]
    shown: tuple[Path, ...]  # Exceptions to `hidden` and to the names of secret files.
    installation: tuple[Path, ...]  # Readable even in a hidden folder, since the forker runs from it.
    needed: tuple[Path, ...]  # The home folder and programs, which stay visible even in /tmp or /run.
    stamps: Mapping[str, Stamp]  # Of the paths whose change outdates all this.
    scratch: Path | None = None  # The chat's, which commands can read.
    hide_matching: tuple[re.Pattern[str], ...] = ()  # As in `Confinement`.

    @property
    def tmp(self) -> Path | None:
        """The chat's temporary folder. Under bubblewrap, commands see it as /tmp too."""
        return self.scratch and self.scratch / "tmp"

    def hides(self, path: Path) -> bool:
        """Whether it is a credential, a secret file, one of Shadow's own files or in `sandbox.hide`."""
        real = Path(os.path.realpath(path))
        if nearest(real, self.shown):
            return False
        if (hidden := nearest(real, self.hidden)) and hidden > nearest(real, self.opened):
            return True
        return (is_secret_file(path) or is_secret_file(real)) and not real.is_dir()

    def matches_hidden(self, path: str) -> bool:
        return any(pattern.match(path) for pattern in self.hide_matching)

    def protects(self, path: Path) -> str | None:
        """What the path is, if writing it would change what runs outside the sandbox."""
        for form in _forms(path):
            for each in (form, *form.parents):
                if each in self.protected:
                    return self.protected[each]
                if each.name == ".git":
                    return "one of git's own files"
        return None

    def allows_write(self, path: Path) -> bool:
        roots = (*self.writable, *([self.tmp] if self.tmp else []))
        inside = nearest(Path(os.path.realpath(path)), roots)
        return bool(inside) and not self.hides(path) and not self.protects(path)

    def real_path(self, path: Path) -> Path:
        """The file that a command under bubblewrap means by `path`, unless only the real /tmp has it."""
        if not (self.tmp and path.is_relative_to(TMP)) or nearest(
            path, (*self.opened, *self.needed, *self.installation)
        ):
            return path
        private = self.tmp / path.relative_to(TMP)
        return private if os.path.lexists(private) or not os.path.lexists(path) else path

    @property
    def opened(self) -> tuple[Path, ...]:
        """What commands can see even inside a hidden folder."""
        return (*self.writable, self.cache, *([self.scratch] if self.scratch else []))


def is_secret_file(path: str | Path) -> bool:
    return is_secret(path) and not _TEMPLATE.search(os.fspath(path))


_remembered: dict[object, tuple[Settings, Limits]] = {}


async def load_limits(caller: Caller, chat_folder: Path | None = None) -> Limits:
    """The limits as they are now. While nothing has changed, this only looks at some stamps."""
    project, settings, env = project_root(caller.cwd), caller.runtime.settings(), caller.client.env
    sessions = chat_folder and chat_folder.parent
    key = (project, sessions, caller.runtime.folders, *env.items())
    known, limits = _remembered.pop(key, (None, None))
    if not limits or known != settings or any(_stamp(path) != was for path, was in limits.stamps.items()):
        limits = await _work_out(project, sessions, settings, caller)
    _remembered[key] = settings, limits
    if len(_remembered) > MAX_REMEMBERED:
        del _remembered[next(iter(_remembered))]
    return replace(limits, scratch=chat_folder / "scratch") if chat_folder else limits


def with_extras(limits: Limits, confinement: Confinement) -> Limits:
    if not (confinement.protect or confinement.hide or confinement.hide_matching):
        return limits
    protected = {form: "a protected file" for path in confinement.protect for form in _forms(path)}
    return replace(
        limits,
        protected={**protected, **limits.protected},
        hidden=(*limits.hidden, *_resolved(confinement.hide)),
        hide_matching=confinement.hide_matching,
        stamps={**limits.stamps, **_stamps([*protected, *confinement.hide])},
    )


async def _work_out(project: Path, sessions: Path | None, settings: Settings, caller: Caller) -> Limits:
    env, section = caller.client.env, settings.sandbox
    home = Path(env.get("HOME") or Path.home())

    def paths(entries: list[str]) -> list[Path]:
        return [home / entry[2:] if f"{entry}/".startswith("~/") else project / entry for entry in entries]

    repository = await find_repository(project, caller)
    # A turn may have been given another HOME than the user's own.
    credentials = [*_credentials(home, env), *_credentials(Path.home(), {})]
    hidden = _resolved([*credentials, *_own_folders(caller, sessions), *paths(section.hide)])
    # Where commands can write they can put a link, so no link there may lead to more that is open.
    roots = [project, *paths(section.write)]
    added = _resolved(path for path in roots[1:] if not nearest(path.parent, roots) and path != project)
    shown = [path if nearest(path, roots) else path.resolve() for path in paths(section.show)]
    shared = repository.shared
    outer_git = [shared] if shared and not nearest(shared, (project, *added, *hidden)) else []
    writable = (project, *outer_git, *added)

    installation = _installation()
    programs = [server.command for server in settings.code_intel.servers.values()]
    programs = [each for each in (*programs, settings.code_intel.llama_server) if "/" in each]
    named = {
        **dict.fromkeys((project / name for name in _PROJECT_SETTINGS), "a setting of the project"),
        **dict.fromkeys(paths(programs), "a program that config.yaml names"),
        **dict.fromkeys(installation, INSTALLATION),
        **repository.protected,
    }
    # Protecting a folder that holds the project would leave nothing to write.
    protected = {
        form: what
        for path, what in named.items()
        for form in _forms(path)
        if not project.is_relative_to(form)
    }
    for path, what in named.items():  # A link on the way could be replaced.
        links = (each for each in path.parents if os.path.islink(each) and each.is_relative_to(project))
        protected |= dict.fromkeys(links, what)
    on_path = [Path(entry) for entry in env.get("PATH", "").split(os.pathsep) if os.path.isabs(entry)]
    prefixes = [each.parent if each.name == "bin" and len(each.parts) > 3 else each for each in on_path]
    needed = [
        each for each in (*_resolved([home]), *prefixes) if len(each.parts) > 2 and ".." not in each.parts
    ]
    name = hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
    return Limits(
        project=project,
        holds_home=home.resolve().is_relative_to(project),
        cache=caller.runtime.folders.cache.resolve() / "sandbox" / name,
        git=shared if shared and nearest(shared, writable) else None,
        writable=writable,
        protected=protected,
        hidden=tuple(path for path in hidden if path != project),
        shown=tuple(shown),
        installation=_resolved(installation),
        needed=tuple(dict.fromkeys(needed)),
        stamps=_stamps(
            [
                project,
                project / ".git",
                *added,
                *hidden,
                *(p for p in protected if protected[p] != INSTALLATION),
            ]
        ),
    )


def _installation() -> list[Path]:
    """All that the daemon or the `shadow` command may load."""
    packages = [_PACKAGE_PARENT / "shadowd", _PACKAGE_PARENT / "shadow_client"]
    found = [sys.prefix, sys.base_prefix, sys.executable, *filter(os.path.isabs, sys.path)]
    return [*packages, *map(Path, found), Path(sys.executable).with_name("shadow")]


def _credentials(home: Path, env: Mapping[str, str]) -> list[Path]:
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    moved = [
        env.get(name, "") for name in ("GNUPGHOME", "KUBECONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "NETRC")
    ]
    return [
        *(home / name for name in _CREDENTIALS),
        *(config / name for name in _CONFIG_CREDENTIALS),
        *map(Path, filter(os.path.isabs, (*_SYSTEM_CREDENTIALS, *moved))),
    ]


def _own_folders(caller: Caller, sessions: Path | None) -> list[Path]:
    """This daemon's and, if it has a profile, the user's usual ones; and wherever a socket may be."""
    env = caller.client.env
    usual = Folders.from_env({**env, "SHADOW_PROFILE": ""})
    folders = [path for each in (caller.runtime.folders, usual) for path in vars(each).values()]
    sockets = Path(env.get("TMPDIR") or TMP, f"{APP}-{os.geteuid()}")
    runtime = Path(env.get("XDG_RUNTIME_DIR") or "/run", APP)
    return [*folders, sockets, runtime, *([sessions] if sessions else [])]


def _forms(path: Path) -> tuple[Path, ...]:
    """Where the path leads and, if it is a link, the link itself, which could be replaced."""
    real = Path(os.path.realpath(path))
    return (real, Path(os.path.realpath(path.parent), path.name)) if os.path.islink(path) else (real,)


def _resolved(paths: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(Path(os.path.realpath(path)) for path in paths))


def nearest(path: Path, folders: Iterable[Path]) -> int:
    """The depth of the innermost of `folders` that is or holds the path, or 0 if none does."""
    parts = path.parts
    return max((len(each.parts) for each in folders if parts[: len(each.parts)] == each.parts), default=0)


def _stamps(paths: Iterable[Path]) -> dict[str, Stamp]:
    return {name: _stamp(name) for name in map(str, paths)}


def _stamp(path: str) -> Stamp:
    """Changes when the path appears, goes or is replaced, or when a file there is written."""
    try:
        # Most do not exist, and raising an exception for each would take several times as long.
        status = os.lstat(path) if os.access(path, os.F_OK, follow_symlinks=False) else None
    except OSError:
        status = None
    if status is None:
        return None
    return status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
