#!/bin/bash
# Installs the programs that the tests of Grep and Bash run: ripgrep, and an editor.
set -euo pipefail
command -v rg >/dev/null && command -v vim >/dev/null && exit 0
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
$sudo apt-get -o DPkg::Lock::Timeout=300 update --quiet
$sudo apt-get -o DPkg::Lock::Timeout=300 install --quiet --yes --no-install-recommends ripgrep vim
