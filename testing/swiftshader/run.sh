#!/bin/sh
# run.sh COMMAND...: runs a CTest test with SwiftShader as the only Vulkan driver. 77 means skipped.
driver=${HEDDLE_SWIFTSHADER_DIR:-}/icd.json
if [ ! -f "$driver" ]; then
  echo "skipped SwiftShader: it is not in HEDDLE_SWIFTSHADER_DIR," \
    "which ./dev test fills where apt has Debian's chromium-common"
  exit 77
fi
VK_DRIVER_FILES=$driver exec "$@"
