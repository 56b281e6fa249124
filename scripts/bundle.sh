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

# locate NAME: the pinned library of that name, or else the system's.
locate() {
  if [[ -e $deps/$1 ]]; then
    echo "$deps/$1"
  else
    PATH=$PATH:/sbin ldconfig -p | awk -v name="$1" '$1 == name && /64/ && !seen++ { print $NF }'
  fi
}

# add_needs FILE. The system's C++ library stays behind too: an older one would break the other
# machine's drivers.
add_needs() {
  ldd "$1" | sed -n 's/.* => \(.*\) (0x.*/\1/p' |
    sed -E '\#^(/usr)?/lib.*/lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so#d' |
    while read -r library; do cp --dereference "$library" "$top/lib"; done
}

# add_opened NAME: a library that is opened at run time, which ldd does not show.
add_opened() {
  local library
  library=$(locate "$1")
  [[ -n $library ]] && cp --dereference "$library" "$top/lib" && add_needs "$library"
}

add_needs "$build/bin/heddle"
[[ ! -e $build/lib/libheddle-cuda-sim.so ]] || cp "$build/lib/libheddle-cuda-sim.so" "$top/lib"
if ! add_opened libvulkan.so.1; then
  echo "There is no Vulkan loader (libvulkan.so.1) to put in the bundle." >&2
  exit 1
fi
# A container is often given NVIDIA's Vulkan driver without this, which that driver opens.
add_opened libEGL.so.1 || echo "There is no libEGL.so.1, so the other machine will need its own." >&2
strip --strip-unneeded "$top"/bin/* "$top"/lib/*

nvrtc=$(locate libnvrtc.so.13)
[[ -n $nvrtc ]] || nvrtc=$(locate libnvrtc.so.12)
if [[ -n $nvrtc ]]; then
  cp --dereference "$nvrtc" "$(dirname "$nvrtc")/libnvrtc-builtins.so.${nvrtc##*.}".? "$top/lib"
else
  echo "There is no NVRTC here, so CUDA will need the other machine's own." >&2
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
