#!/usr/bin/env bash
# use.sh PREFIX: uses an installed heddle in each of the ways that docs/installing.md gives.
# WITH_PROJECTS=1 also builds the examples that use its CMake functions.
# shellcheck source=testing/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

prefix=$1
heddle=$prefix/bin/heddle
example=$root/examples/quantised_matmul
export HEDDLE_CACHE_DIR=$work/cache
cd "$work"

echo "heddle conform"
"$heddle" conform --device reference --sample 0.02
"$heddle" conform nn.linear --device all --sample 0

echo "find_package"
# The package must find its own dependencies.
CMAKE_PREFIX_PATH='' build_project "$example" -DCMAKE_PREFIX_PATH="$prefix"
quantised_matmul/build/quantised_matmul

if [[ -n ${WITH_PROJECTS:-} ]]; then
  echo "heddle_export"
  build_project "$root/examples/exported" -DCMAKE_PREFIX_PATH="$prefix"
  if [[ -e exported/build/exported ]]; then
    "$root/testing/export/alone.sh" exported/build/exported || (($? == 77))
  else
    echo "skipped the exported example: it needs the Vulkan loader"
  fi

  echo "heddle_op_library"
  build_project "$root/examples/op_library" -DCMAKE_PREFIX_PATH="$prefix"
  quietly ctest --test-dir op_library/build --no-tests=error
  "$heddle" conform --load op_library/build/libexample_ops.so 'example.*' --device all --sample 0
fi

echo "pkg-config"
# The original pkg-config splits its own folder's name at spaces, which the prefix may have.
ln -s "$prefix" linked
PKG_CONFIG_PATH=$(dirname "$(find "$work/linked/" -name heddle.pc)")
export PKG_CONFIG_PATH
declare -a flags
eval "flags=($(pkg-config --cflags --libs heddle))"
# Only the headers for working with another API may need one that heddle does not install.
(cd "$prefix/include" && find heddle -name '*.hpp') | grep -vE '/(vulkan|cuda|dlpack)\.hpp$' |
  sed 's/.*/#include <&>/' >version.cpp
echo '#include <iostream>
int main() { std::cout << heddle::version(); }' >>version.cpp
quietly "${CXX:-c++}" -std=c++20 -Wall -Wextra -Werror version.cpp "${flags[@]}" -o version
quietly "${CXX:-c++}" -std=c++20 quantised_matmul/main.cpp "${flags[@]}" -o by_pkg_config
./by_pkg_config

version=$(./version)
[[ $(pkg-config --modversion heddle) == "$version" && $("$heddle" --version) == "$version" ]] ||
  fail "the library, heddle.pc and the command disagree on the version"

echo "versions and components"
asking_for() {
  cmake -S "$here/finder" -B finder -G Ninja -DCMAKE_PREFIX_PATH="$prefix" -DREQUEST="$1"
}
quietly asking_for "$version;EXACT;COMPONENTS;command"
refuses 1 "version: $version" asking_for 99
refuses 1 "no component 'metal'" asking_for "COMPONENTS;metal"
