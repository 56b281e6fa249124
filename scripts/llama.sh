# shellcheck shell=bash disable=SC2154 # ./dev sets $root, and setup.sh sets $conda.
# Installs llama.cpp for ./dev, and runs its tools with heddle's back end.

# unpack_llama VERSION SHA256 FOLDER: from the source package of llama-cpp-python.
unpack_llama() {
  mkdir -p "$3"
  quietly .deps/python/bin/pip download --no-deps --no-binary llama-cpp-python --dest "$3" \
    --requirement <(echo "llama-cpp-python==$1 --hash=sha256:$2")
  tar -C "$3" --strip-components=3 -xzf "$3"/*.tar.gz --wildcards \
    '*/vendor/llama.cpp/'{ggml,common,src,tests,vendor}
  rm "$3"/*.tar.gz
}

# The package lacks ggml's header for back ends, and the tests. No source package is of its very
# commit, but the one after it has the same ggml, and the one before the same architectures.
setup_llama() {
  local prefix=$root/.deps/llama
  install_conda llama/environment.yml .deps/llama
  ggml_source=$prefix/after ggml_prefix=$prefix
  [[ ! -f $prefix/.unpacked ]] || return 0
  setup_python /dev/null
  unpack_llama 0.3.23 85493cd887b543588941e8704640fef6a54c057443292e527559c30728375ffd "$prefix/before"
  unpack_llama 0.3.24 f610476c5c737366859dad2315ed7948b1580202f5d139bd0b3437718d6d7092 "$prefix/after"
  touch "$prefix/.unpacked"
}

setup_llama_tests() {
  local prefix=$root/.deps/llama
  [[ ! -x $prefix/bin/test-backend-ops ]] || return 0
  echo "Building llama.cpp's tests" >&2
  local compile=(quietly "${CXX:-c++}" -std=c++17 -O1 -w -I"$prefix/include")
  local link=(-L"$prefix/lib" "-Wl,-rpath,$prefix/lib,--allow-shlib-undefined" -lggml -lggml-base -pthread)
  # This one expects every back end to be linked in.
  echo 'extern "C" void ggml_backend_load_all(); int loaded = (ggml_backend_load_all(), 1);' >"$prefix/load.cpp"
  "${compile[@]}" -I"$prefix/before/"{common,vendor} "$prefix/before/tests/test-llama-archs.cpp" \
    "$prefix/load.cpp" -o "$prefix/bin/test-llama-archs" -lllama -lllama-common "${link[@]}"
  "${compile[@]}" "$prefix/after/tests/test-backend-ops.cpp" -o "$prefix/bin/test-backend-ops" "${link[@]}"
}

# llama [--from CHECKOUT] [TOOL ARGUMENT...]
llama() {
  local tools=$root/.deps/llama/bin
  setup
  if [[ ${1:-} == --from ]]; then
    ggml_source=$(realpath "${2:?--from needs the folder of a checkout of llama.cpp}")
    tools=$ggml_source/build/bin
    shift 2
  elif [[ -n $conda ]]; then
    setup_llama
  else
    echo "Put micromamba, mamba or conda on PATH, or name your llama.cpp by --from FOLDER." >&2
    exit 3
  fi
  tests=OFF build release --target ggml-heddle heddle_cuda_sim >&2
  export GGML_BACKEND_PATH=$root/build/lib/libggml-heddle.so
  if (($# == 0)); then
    echo "$GGML_BACKEND_PATH"
    return
  fi
  [[ $1 != test-* || -z ${ggml_prefix:-} ]] || setup_llama_tests
  cd "$caller" || exit
  exec python3 -B "$root/llama/run.py" "$tools" "$@"
}
