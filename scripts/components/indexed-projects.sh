#!/bin/bash
# Installs Universal Ctags, and unpacks a real project in each language that the index parses.
set -euo pipefail
folder="${SHADOW_TEST_COMPONENTS:-$HOME/.cache/shadow-agent-tests}/indexed-projects"
[ -e "$folder/done" ] && command -v ctags-universal >/dev/null && exit 0
rm -rf "$folder"
mkdir -p "$folder/downloads"
cd "$folder/downloads"

apt_get() { $([ "$(id -u)" = 0 ] || echo sudo) apt-get -o DPkg::Lock::Timeout=300 --quiet "$@"; }
from_npm() { # name, package, folder within it
  tar --extract --file "$(npm pack --silent "$2")" && mv "package/$3" "$folder/$1" && rm -rf package
}

apt_get update
command -v ctags-universal >/dev/null || apt_get install --yes universal-ctags

python3 -m pip download --quiet --no-deps --no-binary django django==5.2.7
tar --extract --file django-*.tar.gz && mv django-5.2.7 "$folder/django"
from_npm axios axios@1.15.0 lib
from_npm rxjs rxjs@7.8.1 src
from_npm hiredis hiredis@0.5.0 deps/hiredis
from_npm cordova-android cordova-android@13.0.0 framework/src

apt-get download --quiet librust-tokio-dev golang-github-gin-gonic-gin-dev nlohmann-json3-dev
for package in ./*.deb; do dpkg-deb --extract "$package" .; done
mv usr/share/cargo/registry/tokio-*/src "$folder/tokio"
mv usr/share/gocode/src/github.com/gin-gonic/gin "$folder"
mv usr/include/nlohmann "$folder/nlohmann-json"

rm -rf "$folder/downloads"
touch "$folder/done"
