"""Setting a profile up for search by meaning, and programs that stand in for llama-server's faults."""

import json
import shlex
from pathlib import Path

from tests.support.gguf_models import LLAMA_SERVER

FAIL_WITH_GPU_LAYERS = (
    'case "$*" in *"--n-gpu-layers 0"*) ;; *) echo "CUDA error: out of memory" >&2; exit 1;; esac'
)


def configure(profile: Path, **code_intel) -> None:
    settings = {"llama_server": str(LLAMA_SERVER), **code_intel}
    (profile / "config.yaml").write_text(json.dumps({"code_intel": settings}, default=str))


def wrapped_server(folder: Path, before: str = "") -> Path:
    """The real server behind a shell script, which notes each start in `starts` and then runs `before`."""
    script = folder / "llama-server"
    starts, real = shlex.quote(str(folder / "starts")), shlex.quote(str(LLAMA_SERVER))
    script.write_text(f'#!/bin/sh\necho "$$ $*" >> {starts}\n{before}\nexec {real} "$@"\n')
    script.chmod(0o755)
    return script


def starts(script: Path) -> list[str]:
    """The process id and arguments of each start of a `wrapped_server`."""
    log = script.with_name("starts")
    return log.read_text().splitlines() if log.exists() else []
