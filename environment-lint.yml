# What ./dev lint and ./dev fuzz install into .deps/lint. `clang` supplies clang-tidy's built-in
# headers, and builds the fuzzer.
name: heddle-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - clang-22
  - compiler-rt22
  - shellcheck=0.11
  - python=3.12
  - numpy=2
  - mypy=1
  - ruff
  - pytest
