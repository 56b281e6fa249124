#!/usr/bin/env bash
# use.sh PREFIX: uses an installed heddle in each of the ways that docs/installing.md gives.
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

echo "pkg-config"
PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name heddle.pc)")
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
