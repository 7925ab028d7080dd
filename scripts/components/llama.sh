#!/usr/bin/env bash
# Installs a CPU build of llama-server for the tests, from conda-forge.
set -euo pipefail

prefix="${SHADOW_TEST_COMPONENTS:-$HOME/.cache/shadow-agent-tests}/llama"
if "$prefix/bin/llama-server" --version >/dev/null 2>&1; then
  exit 0
fi
if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
  echo "The tests take llama-server from conda-forge: install micromamba, mamba or conda." >&2
  exit 1
fi
rm -rf "$prefix"
"$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge 'llama.cpp=9222=cpu*'
