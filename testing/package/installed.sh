#!/usr/bin/env bash
# installed.sh BUILD: installs a finished build, moves the prefix, and uses it without the build.
# shellcheck source=testing/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

build=$(cd "$1" && pwd)
prefix="$work/moved prefix"
install_and_move "$build" "$prefix"

# The installed command must find the simulator, NVRTC and the Vulkan loader as the built one does.
"$build/bin/heddle" devices >"$work/built"
without "$build" "$prefix/bin/heddle" devices | grep -v '^skipped ' | diff "$work/built" - ||
  fail "the installed command has other devices"
WITH_PROJECTS=1 without "$build" "$here/use.sh" "$prefix"
