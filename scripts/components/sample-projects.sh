#!/bin/bash
# Unpacks the real projects that `shadow understand` is tested on. Nothing in them is installed.
set -euo pipefail
folder="${SHADOW_TEST_COMPONENTS:-$HOME/.cache/shadow-agent-tests}/sample-projects"
[ -e "$folder/done" ] && exit 0
rm -rf "$folder"
mkdir -p "$folder/downloads"
cd "$folder/downloads"

untar() { mkdir "$folder/$1" && tar --extract --file "$2" --directory "$folder/$1" --strip-components 1; }

python3 -m pip download --quiet --no-deps --no-binary click click==8.1.8
untar click click-*.tar.gz
npm pack --silent express@4.21.2 >/dev/null
untar express express-*.tgz

# Debian ships Rust and Go libraries as their upstream source.
debian=(librust-semver-dev golang-github-spf13-cobra-dev)
if ! apt-get download --quiet "${debian[@]}" 2>/dev/null; then
  $([ "$(id -u)" = 0 ] || echo sudo) apt-get -o DPkg::Lock::Timeout=300 update --quiet
  apt-get download --quiet "${debian[@]}"
fi
for package in ./*.deb; do dpkg-deb --extract "$package" .; done
mv usr/share/cargo/registry/semver-* "$folder/semver"
mv usr/share/gocode/src/github.com/spf13/cobra "$folder"

rm -rf "$folder/downloads"
touch "$folder/done"
