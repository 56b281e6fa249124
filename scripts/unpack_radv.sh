#!/usr/bin/env bash
# unpack_radv.sh FOLDER puts apt's RADV there, with the libraries that it needs and the system
# lacks. Installing the package instead would add all its other drivers to every Vulkan program.
# shellcheck source=scripts/unpack_common.sh
source "$(dirname "${BASH_SOURCE[0]}")/unpack_common.sh"

folder=$1
mkdir "$work/radv"
fetch update
download=(install --yes --download-only --reinstall --no-install-recommends mesa-vulkan-drivers)

# Debian 12's own RADV has no cooperative matrices, and that of its backports has.
from_backports() {
  local mirror sources=(-o Dir::Etc::SourceList="$work/backports.list")
  # shellcheck disable=SC2016 # These are apt's variables.
  mirror=$(fetch indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
  [[ -n $mirror ]] || return 1
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" \
    >"$work/backports.list"
  fetch "${sources[@]}" update && fetch "${sources[@]}" -t bookworm-backports "${download[@]}"
}
from_backports || fetch "${download[@]}"
extract

# It may need a newer libdrm than the system's.
find "$work/unpacked" \( -name libdrm.so.2 -o -name libdrm_amdgpu.so.1 \) \
  -exec cp --dereference {} "$work/radv" \;
missing=libvulkan_radeon.so
while [[ -n $missing ]]; do
  for library in $missing; do
    cp --dereference "$(unpacked "$library")" "$work/radv/$library"
  done
  missing=$(LD_LIBRARY_PATH=$work/radv ldd "$work/radv/libvulkan_radeon.so" |
    awk '/not found/ { print $1 }' | sort -u)
done
sed 's|"[^"]*libvulkan_radeon.so"|"./libvulkan_radeon.so"|' \
  "$(unpacked 'radeon_icd*.json')" >"$work/radv/icd.json"
mv "$work"/radv/* "$folder"
