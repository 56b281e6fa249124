# What ./dev lint installs into .deps/lint. `clang` supplies clang-tidy's built-in headers.
name: heddle-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - clang-22
  - shellcheck=0.11
  - python=3.12
  - numpy=2
  - mypy=1
  - ruff
