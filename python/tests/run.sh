#!/usr/bin/env bash
# run.sh BUILD [pytest arguments]: tests the wheel that ./dev test has installed.
set -euo pipefail
tests=$(dirname "${BASH_SOURCE[0]}")
python=$tests/../../.deps/torch/bin/python
if [[ ! -x $python ]]; then
  echo "skipped the Python package: ./dev test installs it, with micromamba, mamba or conda"
  exit 77
fi
HEDDLE_BUILD=$1 exec "$python" -B -m pytest --quiet "$tests" "${@:2}"
