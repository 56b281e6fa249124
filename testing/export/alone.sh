#!/usr/bin/env bash
# alone.sh PROGRAM: the exported example runs at each size class, with neither heddle nor a compiler.
set -euo pipefail

if ldd "$1" | awk '{ print $1 }' | grep -iE 'heddle|shaderc|spirv|glslang|nvrtc'; then
  echo "FAILED: it loads those" >&2
  exit 1
fi
export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
for rows in 0 1 3 5 64; do
  said=$("$1" "$rows" 2>&1) || {
    status=$?
    echo "$said"
    exit "$status"
  }
  # Anything more is a message of the layers.
  diff <(echo "$said") <(echo "$rows rows: 0 of $((32 * rows)) values wrong")
done
[[ $("$1" 65) == "'m' must be from 0 to 64" ]]
