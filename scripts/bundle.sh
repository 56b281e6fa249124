#!/usr/bin/env bash
# bundle.sh BUILD ARCHIVE: packs the heddle command and the libraries that it loads, apart from the
# C library and the drivers. The command looks in ../lib first, so it runs from any folder.
set -euo pipefail

build=$1
archive=$2
deps=$(dirname "${BASH_SOURCE[0]}")/../.deps/env/lib
limit=$((64 << 20))

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
top=$staging/heddle-gpu-check
mkdir -p "$top/bin" "$top/lib"
cp "$build/bin/heddle" "$top/bin"

# The system's C++ library stays behind too: an older one would break the other machine's drivers.
ldd "$build/bin/heddle" | sed -n 's/.* => \(.*\) (0x.*/\1/p' |
  grep -vE '^(/usr)?/lib.*/lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so' |
  while read -r library; do cp --dereference "$library" "$top/lib"; done
for library in "$build/lib/libheddle-cuda-sim.so" "$deps/libvulkan.so.1"; do
  [[ ! -e $library ]] || cp --dereference "$library" "$top/lib"
done
strip --strip-unneeded "$top"/bin/* "$top"/lib/*

if [[ -e $deps/libnvrtc.so.13 ]]; then
  cp --dereference "$deps/libnvrtc.so.13" "$deps"/libnvrtc-builtins.so.13.? "$top/lib"
else
  echo "There is no NVRTC in .deps, so CUDA will need the other machine's own." >&2
fi

echo "Compressing $(du -sm "$top" | cut -f1) MiB" >&2
tar -C "$staging" -c heddle-gpu-check | xz -2 --threads=0 >"$staging/packed"
size=$(stat -c %s "$staging/packed")
if ((size >= limit)); then
  echo "The bundle has $size bytes, and must have fewer than $limit." >&2
  exit 1
fi
mv "$staging/packed" "$archive"
echo "$archive has $((size >> 20)) MiB. On the machine with the card:"
echo "  tar -xf $(basename "$archive") && heddle-gpu-check/bin/heddle gpu-check"
