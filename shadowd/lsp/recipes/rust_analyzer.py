"""rust-analyzer.

A project has many ways to make it, cargo or rustup run a program. The known ones are closed here.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.project import find_program
from shadowd.jsonbytes import Json
from shadowd.lsp.recipes.base import Recipe, Setup, Site

PROBE_SECONDS = 20
MAX_PROBE_BYTES = 4096
MOVABLE_LOCKFILE_SINCE = (1, 94)
_LIBRARY = "lib/rustlib/src/rust/library"
_DEFAULT_TOOLCHAIN = re.compile(r'^default_toolchain = "(.+)"', re.MULTILINE)


async def _set_up(site: Site) -> Setup:
    rustc = find_program("rustc", site.env, site.root, [site.program.parent, _cargo_home(site.env) / "bin"])
    if rustc is None:
        raise Failure("rustc was not found; install a Rust toolchain")
    sysroot = Path(await _output(site, rustc, "--print=sysroot"))
    cargo = find_program("cargo", {"PATH": str(sysroot / "bin")}, site.root, [rustc.parent])
    if cargo is None:
        raise Failure("cargo was not found; install a Rust toolchain")
    env = {
        # The environment outranks `.cargo/config.toml` and `rust-toolchain.toml`.
        "RUSTUP_TOOLCHAIN": str(sysroot),
        "RUSTC": str(sysroot / "bin/rustc"),
        "CARGO": str(cargo),
        "RUSTC_WRAPPER": "",
        "RUSTC_WORKSPACE_WRAPPER": "",
        "CARGO_ENCODED_RUSTFLAGS": "",  # A flag can name a code generator to load.
        "CARGO_NET_OFFLINE": "true",
        "CARGO_TARGET_DIR": str(site.scratch / "target"),
    }
    # cargo writes a lock file if there is none. Where it cannot be sent elsewhere, it is forbidden.
    version = tuple(map(int, re.findall(r"\d+", await _output(site, cargo, "--version"))[:2]))
    movable = version >= MOVABLE_LOCKFILE_SINCE
    if movable:
        env["CARGO_RESOLVER_LOCKFILE_PATH"] = str(site.scratch / "Cargo.lock")
        env |= {"CARGO_UNSTABLE_LOCKFILE_PATH": "true", "RUSTC_BOOTSTRAP": "1"}
    libraries = (sysroot / _LIBRARY, site.program.resolve().parent.parent / _LIBRARY)
    linked: list[str | Json] = [str(manifest) for manifest in _workspaces(site)]
    options = {
        # Left to search, it would obey a `rust-project.json`, which names programs to run.
        "linkedProjects": linked or [{"crates": []}],
        "cargo": {
            # `rust-analyzer.toml` can switch these two back on, but then they run only `true`.
            "buildScripts": {"enable": False, "overrideCommand": ["true"]},
            "extraArgs": [] if movable else ["--locked"],
            "sysroot": str(sysroot),
            "sysrootSrc": next((str(folder) for folder in libraries if os.path.isdir(folder)), None),
            "sysrootQueryMetadata": "none",
        },
        "checkOnSave": False,
        "check": {"overrideCommand": ["true"]},
        "procMacro": {"enable": False},
        "cachePriming": {"enable": False},
        "diagnostics": {"experimental": {"enable": True}},
    }
    return Setup(env=env, options=options, settings={"rust-analyzer": options})


def _workspaces(site: Site) -> list[Path]:
    """The manifests that are not below another one."""
    tops: list[Path] = []
    for manifest in site.manifests:
        if not any(manifest.is_relative_to(top.parent) for top in tops):
            tops.append(manifest)
    return tops


async def _output(site: Site, program: Path, argument: str) -> str:
    """Runs outside the project, which could otherwise choose the toolchain."""
    env = {**site.env, "RUSTUP_AUTO_INSTALL": "0"}
    done = await site.processes.run(
        [program, argument], cwd=Path("/"), env=env, timeout=PROBE_SECONDS, max_bytes=MAX_PROBE_BYTES
    )
    if done.exit_code:
        raise Failure(f"`{program} {argument}` failed; repair the Rust toolchain")
    return os.fsdecode(done.stdout).strip()


def _cargo_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CARGO_HOME") or Path(env.get("HOME", "/"), ".cargo"))


def _resolve(program: Path, env: Mapping[str, str]) -> Path | None:
    """rustup puts a stub on PATH whether or not the server is installed."""
    rustup = program.with_name("rustup")
    if not (os.path.exists(rustup) and program.samefile(rustup)):
        return program
    home = Path(env.get("RUSTUP_HOME") or Path(env.get("HOME", "/"), ".rustup"))
    try:
        toolchain = (
            env.get("RUSTUP_TOOLCHAIN") or _DEFAULT_TOOLCHAIN.findall((home / "settings.toml").read_text())[0]
        )
        # A toolchain's name may leave out the platform.
        found = [each for each in (home / "toolchains").iterdir() if each.name.startswith(toolchain)]
    except (OSError, IndexError, UnicodeError):
        return None
    return next(filter(os.path.isfile, (each / "bin/rust-analyzer" for each in sorted(found))), None)


def _gap(diagnostic: Json) -> str | None:
    return "it is not a module of any crate" if diagnostic.get("code") == "unlinked-file" else None


RECIPE = Recipe(
    language="rust",
    programs=("rust-analyzer",),
    language_ids={".rs": "rust"},
    remedy="run `rustup component add rust-analyzer rust-src`",
    set_up=_set_up,
    home_folders=(".cargo/bin",),
    resolve=_resolve,
    manifests=("Cargo.toml",),
    reports_loading=True,
    rereads_late=True,
    gap=_gap,
)
