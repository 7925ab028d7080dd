#!/bin/bash
# Installs the real language servers that the tests drive. What is already there is left alone.
set -euo pipefail
folder="${SHADOW_TEST_COMPONENTS:-$HOME/.cache/shadow-agent-tests}/language-servers"
mkdir -p "$folder"

# once NAME COMMAND...: runs the command unless an earlier run of it finished.
once() {
  local name=$1
  shift
  [ -e "$folder/$name.done" ] && return
  rm -rf "${folder:?}/$name"
  "$@"
  touch "$folder/$name.done"
}

from_npm() { once "$1" npm install --prefix "$folder/$1" --ignore-scripts --no-audit --no-fund "${@:2}"; }
from_conda() { once "$1" micromamba create --quiet --yes --prefix "$folder/$1" -c conda-forge "${@:2}"; }

pylsp() {
  python3 -m venv "$folder/pylsp"
  "$folder/pylsp/bin/pip" install --quiet 'python-lsp-server[pyflakes]'
}

from_npm python pyright@1.1.414
from_npm typescript typescript-language-server@5.3.0 typescript@5.9.3
from_npm basedpyright basedpyright
from_conda go gopls=0.20.0 go-nocgo
from_conda clang clang-tools=22.1.0 clang-22
once pylsp pylsp

if ! dpkg --status rust-web-analyzer rust-web-src cargo-web >/dev/null 2>&1; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get -o DPkg::Lock::Timeout=300 update --quiet
  $sudo apt-get -o DPkg::Lock::Timeout=300 install --quiet --yes --no-install-recommends \
    rust-web-analyzer rust-web-src cargo-web
fi
