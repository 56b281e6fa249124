#!/usr/bin/env bash
# unpack_radv.sh FOLDER puts apt's RADV there, with the libraries that it needs and the system
# lacks. Installing the package instead would add all its other drivers to every Vulkan program.
set -euo pipefail

folder=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/archives/partial" "$work/unpacked" "$work/radv"

# With lists and a cache of its own, apt needs no privileges and installs nothing.
fetch() {
  timeout 300 apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" \
    -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" "$@"
}
fetch update
fetch install --yes --download-only --reinstall --no-install-recommends mesa-vulkan-drivers
for package in "$work"/archives/*.deb; do
  dpkg-deb --extract "$package" "$work/unpacked"
done

missing=libvulkan_radeon.so
while [[ -n $missing ]]; do
  for library in $missing; do
    cp --dereference "$(find "$work/unpacked" -name "$library" -print -quit)" "$work/radv/$library"
  done
  missing=$(LD_LIBRARY_PATH=$work/radv ldd "$work/radv/libvulkan_radeon.so" |
    awk '/not found/ { print $1 }' | sort -u)
done
sed 's|"[^"]*libvulkan_radeon.so"|"./libvulkan_radeon.so"|' \
  "$(find "$work/unpacked" -name 'radeon_icd*.json' -print -quit)" >"$work/radv/icd.json"
mv "$work"/radv/* "$folder"
