# shellcheck shell=bash disable=SC2154 # ./dev sets $root.
# Installs what ./dev needs: pinned conda-forge packages into .deps/ when a conda-family tool is on
# PATH, and otherwise Debian's or Ubuntu's packages.

conda=$(command -v micromamba || command -v mamba || command -v conda || true)

# Shell commands that put heddle, its dependencies and the local software Vulkan driver in reach.
environment() {
  local prefix=$root/.deps/env
  prepend() {
    # shellcheck disable=SC2016 # The variable is for the caller's shell to expand.
    printf 'export %s=%q"${%s:+:$%s}"\n' "$1" "$2" "$1" "$1"
  }
  if [[ -n $conda || -d $prefix ]]; then
    prepend PATH "$prefix/bin"
    prepend CMAKE_PREFIX_PATH "$prefix"
    prepend VK_ADD_DRIVER_FILES "$prefix/share/vulkan/icd.d/lvp_icd.$(uname -m).json"
    prepend VK_ADD_LAYER_PATH "$prefix/share/vulkan/explicit_layer.d"
  fi
  printf 'export HEDDLE_MESA_DIR=%q\n' "$root/.deps/mesa"
  printf 'export HEDDLE_SWIFTSHADER_DIR=%q\n' "$root/.deps/swiftshader"
  prepend PATH "$root/build/bin"
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  ((status == 0)) || echo "$output" >&2
  return "$status"
}

# install_conda FILE FOLDER. A prefix holds absolute paths, so a moved checkout needs a new one.
install_conda() {
  local prefix=$root/$2 wanted create=(env create)
  wanted="$prefix $(sha256sum <"$1")"
  [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$wanted" ]] && return
  echo "Installing $1 into $2" >&2
  rm -rf "$prefix"
  [[ $conda != *micromamba ]] || create=(create)
  quietly "$conda" "${create[@]}" --yes --quiet --prefix "$prefix" --file "$1"
  echo "$wanted" >"$prefix/.installed"
}

# add_conda FILE FOLDER adds a list of packages to what install_conda has made.
add_conda() {
  cmp --silent "$1" "$2/.added" && return
  echo "Adding $1 to $2" >&2
  quietly "$conda" install --yes --quiet --prefix "$root/$2" --override-channels \
    --channel conda-forge --file "$1"
  cp "$1" "$2/.added"
}

install_system() {
  local package missing=() as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "This needs $*. Install them, or put micromamba, mamba or conda on PATH." >&2
    exit 3
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  quietly "${as_root[@]}" apt-get update -qq
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# unpack_driver NAME WITHOUT_IT. Little needs such a driver, so this is tried once and may fail.
unpack_driver() {
  local folder=.deps/${1,,}
  [[ ! -f $root/$folder/.tried ]] && command -v apt-get >/dev/null || return 0
  echo "Unpacking $1 into $folder" >&2
  mkdir -p "$root/$folder"
  "scripts/unpack_${1,,}.sh" "$root/$folder" >"$root/$folder/.log" 2>&1 ||
    echo "That failed (see $folder/.log), so $2. Remove the folder to try again." >&2
  touch "$root/$folder/.tried"
}

# What the libraries, the simulator and the command need.
setup() {
  command -v "${CXX:-c++}" >/dev/null || install_system g++
  if [[ -n $conda ]]; then
    install_conda environment.yml .deps/env
  elif [[ ! -d .deps/env ]]; then
    install_system cmake ninja-build pkg-config ccache libcli11-dev libfmt-dev nlohmann-json3-dev \
      libxxhash-dev libshaderc-dev spirv-tools libvulkan-dev mesa-vulkan-drivers
    cat >&2 <<'TEXT'
There is no micromamba, mamba or conda on PATH, so the system's packages are used. They leave out:
  - NVRTC, unless CUDA is installed: CUDA C is written, but not compiled to PTX or cubins.
  - DLPack, unless dlpack.h 1.1 or later is installed.
  - On Debian 12, a usable software Vulkan driver: without a GPU, kernels run on the interpreter.
TEXT
  fi
  eval "$(environment)"
  # Relative paths let clones in different folders share the compiler cache.
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
}

# Also what the tests and the examples are built with.
setup_all() {
  setup
  if [[ -n $conda ]]; then
    add_conda environment-test.txt .deps/env
    unpack_driver Mesa "heddle inspect lacks the registers of Vulkan targets"
    setup_llama
    setup_nanobind
  elif [[ ! -d .deps/env ]]; then
    install_system catch2 glslc vulkan-validationlayers libpcre2-dev libutf8proc-dev libopenmpi-dev
  fi
}

setup_tests() {
  setup_all
  unpack_driver SwiftShader "the tests on it are skipped"
  [[ -z $conda ]] || setup_llama_tests
}

setup_lint() {
  if [[ -z $conda ]]; then
    echo "This needs the pinned clang tools, as formatting and libFuzzer differ between versions." >&2
    echo "Put micromamba, mamba or conda on PATH." >&2
    exit 3
  fi
  install_conda environment-lint.yml .deps/lint
  export PATH=$root/.deps/lint/bin:$PATH
}

# setup_python REQUIREMENTS
setup_python() {
  python3 -c 'import ensurepip' 2>/dev/null || install_system python3-venv
  [[ -x .deps/python/bin/pip ]] || python3 -m venv .deps/python
  .deps/python/bin/pip install --quiet --disable-pip-version-check --requirement "$1"
}
