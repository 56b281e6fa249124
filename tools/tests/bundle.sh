#!/usr/bin/env bash
# bundle.sh BUILD: the unpacked bundle loads nothing from this machine but its C and C++ libraries.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"$(dirname "${BASH_SOURCE[0]}")/../../scripts/bundle.sh" "$1" "$folder/bundle.tar.xz"
cd "$folder"
tar -xf bundle.tar.xz

# With no driver to be found, whatever else is loaded is heddle's own need.
env -i LD_DEBUG=libs LD_DEBUG_OUTPUT=loaded VK_DRIVER_FILES=/nonexistent \
  VK_ICD_FILENAMES=/nonexistent VK_LOADER_LAYERS_DISABLE='~all~' XDG_DATA_DIRS=/nonexistent \
  heddle-gpu-check/bin/heddle gpu-check math.add --reduced --only conformance || (($? == 3))
grep -q 'only rehearsed' gpu-check.md
sed -n 's/.*calling init: //p' loaded.* | sort -u >libraries
grep -q 'heddle-gpu-check/.*/libvulkan\.so\.1$' libraries
! grep -vE 'heddle-gpu-check/|/(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda|nvidia.*))\.so' libraries
