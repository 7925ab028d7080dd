# Sourced by scripts/components/NAME.sh, which installs into $folder. A step that fails does not stop the
# others, but makes the script fail. The file $folder/done says that all of them worked.
set -uo pipefail
folder="${SHADOW_TEST_COMPONENTS:-$HOME/.cache/shadow-agent-tests}/$(basename "$0" .sh)"
mkdir -p "$folder" || exit
failed=0
trap '[ $? = 0 ] && [ $failed = 0 ] && touch "$folder/done" || { rm -f "$folder/done"; exit 1; }' EXIT

# once NAME COMMAND...: has the command make $target, which is $folder/NAME, unless an earlier run did.
# The command runs in an empty folder, and stops at its first error.
once() {
  local target="$folder/$1" downloads
  [ -e "$target.done" ] && return
  rm -rf "$target"
  downloads=$(mktemp -d "$folder/.downloads-XXXXXX") || exit
  (
    set -e
    cd "$downloads"
    "${@:2}"
    touch "$target.done"
  )
  [ -e "$target.done" ] || { failed=1 && rm -rf "$target"; }
  rm -rf "$downloads"
}

apt_get() { $([ "$(id -u)" = 0 ] || echo sudo) apt-get -o DPkg::Lock::Timeout=300 --quiet "$@"; }

# system_packages PACKAGE...: installs Debian's.
system_packages() {
  dpkg --status "$@" >/dev/null 2>&1 && return
  apt_get update && apt_get install --yes --no-install-recommends "$@" || failed=1
}

# system_program PROGRAM PACKAGE: installs the package unless the program is on PATH.
system_program() { command -v "$1" >/dev/null || system_packages "$2"; }

# The rest are commands for `once`.

conda_packages() {
  local installer
  installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "To get $* from conda-forge, install micromamba, mamba or conda." >&2
    return 1
  }
  "$installer" create --quiet --yes --prefix "$target" --override-channels --channel conda-forge "$@"
}

npm_packages() { npm install --prefix "$target" --ignore-scripts --no-audit --no-fund "$@"; }

pypi_packages() {
  python3 -m venv "$target"
  "$target/bin/pip" install --quiet "$@"
}

# pypi_source NAME VERSION
pypi_source() {
  python3 -m pip download --quiet --no-deps --no-binary "$1" "$1==$2"
  tar --extract --file ./*.tar.gz
  mv ./*/ "$target"
}

# npm_source PACKAGE [FOLDER within it]
npm_source() {
  npm pack --silent "$1" >/dev/null
  tar --extract --file ./*.tgz
  mv "package/${2:-}" "$target"
}

# debian_source PACKAGE GLOB: Debian ships Rust, Go and header-only libraries as their upstream source.
debian_source() {
  apt-get download --quiet "$1" 2>/dev/null || { apt_get update && apt-get download --quiet "$1"; }
  dpkg-deb --extract ./*.deb .
  mv $2 "$target"
}
