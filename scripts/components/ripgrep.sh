#!/bin/bash
# Installs ripgrep, which the tests compare with the search that stands in for it.
set -euo pipefail
command -v rg >/dev/null && exit 0
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
$sudo apt-get -o DPkg::Lock::Timeout=300 update --quiet
$sudo apt-get -o DPkg::Lock::Timeout=300 install --quiet --yes --no-install-recommends ripgrep
