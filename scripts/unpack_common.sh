# shellcheck shell=bash
# What the scripts that unpack a Vulkan driver share. Each works in a temporary folder, $work.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/archives/partial" "$work/unpacked"

# With lists and a cache of its own, apt needs no privileges and installs nothing.
fetch() {
  timeout 300 apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" \
    -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" "$@"
}

# Puts the files of all that was fetched in $work/unpacked.
extract() {
  local package
  for package in "$work"/archives/*.deb; do
    dpkg-deb --extract "$package" "$work/unpacked"
  done
}

# unpacked NAME: the path of the first file there with that name.
unpacked() {
  find "$work/unpacked" -name "$1" -print -quit
}
