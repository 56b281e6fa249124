#!/usr/bin/env bash
# every_way.sh BUILD [WAY...]: the slow ways to get heddle, by default all of those at the end.
# BUILD is a finished build of the release preset. CLANG names the Clang to try.
# shellcheck source=testing/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

build=$(cd "$1" && pwd)
prefix=$work/prefix
heddle=$prefix/bin/heddle
export HEDDLE_CACHE_DIR=$work/cache

# install_variant [cmake arguments] builds it, installs it in $prefix and removes the build. That
# lies beside BUILD and has its flags, so the compiler's cache serves nearly all of it.
install_variant() {
  local folder=$root/build-variant
  rm -rf "$folder" "$prefix"
  quietly cmake -S "$root" --preset release -B "$folder" -DHEDDLE_BUILD_TESTS=OFF \
    -DHEDDLE_WERROR="$(cached "$build" HEDDLE_WERROR)" "$@"
  quietly cmake --build "$folder"
  install_and_move "$folder" "$prefix"
  rm -rf "$folder"
}

# lacks NAME: the installed package has neither that component nor its header.
lacks() {
  [[ -z $(find "$prefix/include" -name "$1.hpp") ]] || fail "$1.hpp is installed"
  refuses 1 "no component '$1'" cmake -S "$here/finder" -B "$work/no-$1" -G Ninja \
    -DCMAKE_PREFIX_PATH="$prefix" -DREQUEST="COMPONENTS;$1"
}

archive() {
  quietly cpack --config "$build/CPackConfig.cmake" -B "$work/packed"
  mkdir "$work/unpacked"
  tar -C "$work/unpacked" --strip-components=1 -xzf "$work"/packed/heddle-*.tar.gz
  without "$build" "$here/use.sh" "$work/unpacked"
}

fetched() {
  # A repository of the files as they are now, committed or not.
  local repository=$work/heddle.git
  git init --quiet --bare --initial-branch=main "$repository"
  local git=(git --git-dir="$repository" --work-tree="$root" -c user.name=test -c user.email=test)
  "${git[@]}" add --all
  "${git[@]}" commit --quiet --no-gpg-sign --no-verify --message=Snapshot

  local built=$work/parent/build
  CCACHE_BASEDIR=$work build_project "$here/parent" -DURL="file://$repository"
  "$built/quantised_matmul/quantised_matmul"
  quietly ninja -C "$built" -t commands -s quantised_matmul/CMakeFiles/quantised_matmul.dir/main.cpp.o
  ! grep -E -e '/internal ' -e -ffp-contract "$work/log" || fail "heddle's flags reach the project"
  quietly cmake --install "$built" --prefix "$work/parent-prefix"
  [[ ! -e $work/parent-prefix ]] || fail "heddle installs itself with the project"
}

no_vulkan() {
  # Debian's folder for libraries lies one level deeper.
  install_variant -DHEDDLE_VULKAN=OFF -DHEDDLE_DLPACK=OFF \
    -DCMAKE_INSTALL_LIBDIR="lib/$("${CXX:-c++}" -print-multiarch)"
  ! ldd "$heddle" | grep -iE 'shaderc|spirv|glslang' || fail "the command still loads those"
  refuses 3 HEDDLE_VULKAN=OFF "$heddle" run quant.int8_pack --device vulkan
  refuses 3 HEDDLE_VULKAN=OFF "$heddle" emit quant.int8_pack --to spirv-asm
  quietly "$heddle" emit quant.int8_pack --to glsl
  "$heddle" devices | grep '^cuda-sim' || fail "the command does not find the simulator"
  lacks vulkan
  lacks dlpack
  "$here/use.sh" "$prefix"
}

shared_no_cuda() {
  install_variant -DBUILD_SHARED_LIBS=ON -DHEDDLE_CUDA=OFF
  ldd "$heddle" | grep -E "libheddle_ir\.so(\.[0-9]+){3} => $prefix/" ||
    fail "the command does not load the installed libraries"
  ! ldd -r "$heddle" 2>&1 | grep 'undefined symbol' || fail "those were left out with the back end"
  [[ -z $(find "$prefix" -name '*cuda-sim*') ]] || fail "the simulator is installed"
  refuses 3 HEDDLE_CUDA=OFF "$heddle" run quant.int8_pack --device cuda
  refuses 3 HEDDLE_CUDA=OFF "$heddle" run quant.int8_pack --device cuda-sim
  refuses 3 HEDDLE_CUDA=OFF "$heddle" emit quant.int8_pack --to ptx
  quietly "$heddle" emit quant.int8_pack --to cuda
  lacks cuda
  "$here/use.sh" "$prefix"
}

shared_clang() {
  if [[ -z ${CLANG:-} ]]; then
    echo "skipped the build with Clang: CLANG names none"
    return
  fi
  # This also shows that each source compiles alone.
  CXX=$CLANG install_variant -DBUILD_SHARED_LIBS=ON -DHEDDLE_WERROR=ON -DHEDDLE_UNITY_BUILD=OFF \
    -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DHEDDLE_QUICK_BUILD=OFF
  "$heddle" devices | grep '^cuda-sim' || fail "the command does not find the simulator"
  CXX=$CLANG WITH_PROJECTS=1 "$here/use.sh" "$prefix"
}

ways=("${@:2}")
((${#ways[@]} > 0)) || ways=(archive fetched no_vulkan shared_no_cuda shared_clang)
for way in "${ways[@]}"; do
  echo "== $way"
  "$way"
done
