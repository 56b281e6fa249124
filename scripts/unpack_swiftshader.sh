#!/usr/bin/env bash
# unpack_swiftshader.sh FOLDER puts SwiftShader there, a software Vulkan driver that Debian ships
# only inside Chromium.
# shellcheck source=scripts/unpack_common.sh
source "$(dirname "${BASH_SOURCE[0]}")/unpack_common.sh"

fetch update
(cd "$work/archives" && fetch download chromium-common)
extract
cp "$(unpacked libvk_swiftshader.so)" "$1"
cp "$(unpacked vk_swiftshader_icd.json)" "$1/icd.json"
