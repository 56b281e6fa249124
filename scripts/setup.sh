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
  printf 'export HEDDLE_RADV_DIR=%q\n' "$root/.deps/radv"
  printf 'export HEDDLE_SWIFTSHADER_DIR=%q\n' "$root/.deps/swiftshader"
  prepend PATH "$root/build/bin"
}

# install_conda FILE FOLDER. A prefix holds absolute paths, so a moved checkout needs a new one.
install_conda() {
  local prefix=$root/$2 wanted
  wanted="$prefix $(sha256sum <"$1")"
  [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$wanted" ]] && return
  echo "Installing $1 into $2" >&2
  rm -rf "$prefix"
  if [[ $conda == *micromamba ]]; then
    "$conda" create --yes --quiet --prefix "$prefix" --file "$1" >&2
  else
    "$conda" env create --yes --quiet --prefix "$prefix" --file "$1" >&2
  fi
  echo "$wanted" >"$prefix/.installed"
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
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2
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

setup() {
  command -v "${CXX:-c++}" >/dev/null || install_system g++
  if [[ -n $conda ]]; then
    install_conda environment.yml .deps/env
    unpack_driver RADV "heddle inspect may lack AMD's figures"
  elif [[ ! -d .deps/env ]]; then
    install_system cmake ninja-build pkg-config ccache catch2 libcli11-dev libfmt-dev \
      nlohmann-json3-dev libxxhash-dev libpcre2-dev libutf8proc-dev libshaderc-dev \
      glslc spirv-tools libvulkan-dev vulkan-validationlayers mesa-vulkan-drivers libopenmpi-dev \
      rapidjson-dev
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

setup_tests() {
  setup
  unpack_driver SwiftShader "the tests on it are skipped"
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
