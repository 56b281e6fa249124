#!/usr/bin/env bash
# lint.sh format | sources | build: formats the sources, checks them, or checks what needs a finished
# build. It runs in the repository's root, with the linters on PATH.
set -euo pipefail

files() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -f $file ]] || echo "$file"
  done
}

# Runs clang-tidy on an object's unit, unless it has passed on the very same input before: the
# same linter, checks and flags, and the same text in every source and header.
tidy() {
  local object=$1 inputs key report
  mapfile -t inputs < <(ninja -C build -t deps "$object" | sed -n 's/^    //p')
  key=$({
    clang-tidy --version | grep -i version
    cat .clang-tidy
    ninja -C build -t commands -s "$object"
    cd build && cat "${inputs[@]}"
  } | sed "s|$PWD||g" | sha256sum | cut -d' ' -f1)
  [[ ! -f $passed/$key ]] || return 0
  if ! report=$(cd build && clang-tidy -p . --quiet --extra-arg=-Wno-unknown-warning-option \
    --extra-arg=-Qunused-arguments "${inputs[0]}" 2>&1); then
    echo "$report"
    return 1
  fi
  touch "$passed/$key"
}

check_sources() {
  clang-format --dry-run --Werror "${sources[@]}"
  files dev .ci/run '*.sh' | xargs shellcheck --external-sources
  ruff format --quiet --no-cache --check "${python[@]}"
  ruff check --quiet --no-cache "${python[@]}"
  mypy --strict --ignore-missing-imports --no-error-summary --cache-dir build/mypy "${python[@]}"
  files '*.md' | xargs python3 -B scripts/manual/check.py "${sources[@]}"
}

check_build() {
  python3 -B scripts/manual/reference.py --check build/bin/heddle
  export passed=${XDG_CACHE_HOME:-$HOME/.cache}/heddle-dev/clang-tidy
  mkdir -p "$passed"
  export -f tidy
  # shellcheck disable=SC2016 # $1 is for the inner shell.
  ninja -C build -t targets all | sed -n 's/\(\.o\): C\(XX\)\?_COMPILER.*/\1/p' |
    xargs -P "$(nproc)" -n 1 bash -c 'tidy "$1"' tidy
}

mapfile -t sources < <(files '*.cpp' '*.hpp' '*.c' '*.h')
mapfile -t python < <(files '*.py')
if [[ $1 == format ]]; then
  clang-format -i "${sources[@]}"
  ruff format --quiet --no-cache "${python[@]}"
else
  "check_$1"
fi
