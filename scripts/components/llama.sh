#!/bin/bash
# Installs a CPU build of llama-server, from conda-forge.
source "$(dirname "$0")/../component-steps.sh"

if ! "$folder/bin/llama-server" --version >/dev/null 2>&1; then
  rm -rf "$folder"
  target=$folder conda_packages 'llama.cpp=9222=cpu*'
fi
