# shellcheck shell=bash
# What the scripts of this folder share. Each works in a folder outside the checkout, $work.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
root=${here%/*/*}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# These could make up for what an installation lacks.
unset LD_LIBRARY_PATH HEDDLE_CUDA_SIM DESTDIR

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
  "$@" >"$work/log" 2>&1 || {
    cat "$work/log" >&2
    fail "$*"
  }
}

# refuses STATUS TEXT COMMAND...: it must end with that status, and say that.
refuses() {
  local wanted=$1 text=$2 status=0
  shift 2
  "$@" >"$work/log" 2>&1 || status=$?
  if ((status != wanted)) || ! grep -qF -- "$text" "$work/log"; then
    cat "$work/log" >&2
    fail "$* ended with $status. It should end with $wanted, and say: $text"
  fi
}

# cached BUILD NAME: a variable of its CMake cache.
cached() {
  sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt"
}

# install_and_move BUILD PREFIX. No installed file may name the build folder or the first prefix.
install_and_move() {
  quietly cmake --install "$1" --prefix "$work/first-prefix"
  mv "$work/first-prefix" "$2"
  ! grep -rlF -e "$1/" -e "$work/first-prefix" "$2" || fail "those files cannot be moved"
  ! grep -rIho -- "$root/[^\";: ]*" "$2" | grep -vF "$root/.deps/" ||
    fail "installed files name those sources"
}

# build_project SOURCE [cmake arguments] builds a copy of it, in $work/NAME/build.
build_project() {
  local copy=$work/${1##*/}
  rm -rf "$copy"
  cp -r "$1" "$copy"
  quietly cmake -S "$copy" -B "$copy/build" -G Ninja "${@:2}"
  quietly cmake --build "$copy/build"
}

# without FOLDER COMMAND... runs it where that folder is empty.
without() {
  # shellcheck disable=SC2016 # The variables are the inner shell's.
  local hidden=(unshare --map-root-user --mount sh -c 'mount -t tmpfs none "$0" && exec "$@"' "$1")
  if ! "${hidden[@]}" true 2>/dev/null; then
    echo "skipped hiding the build folder from the installed package: it needs a mount namespace"
    hidden=()
  fi
  (cd "$work" && "${hidden[@]}" "${@:2}")
}
