# shellcheck shell=bash disable=SC2154,SC2034 # ./dev sets $root, and reads $with_python.
# Builds the Python package for ./dev, and installs it for the tests.

setup_nanobind() {
  setup_python python/requirements.txt
  with_python=ON
}

# With no isolation, nanobind's headers stay where the compiler's cache saw them.
wheel() {
  setup_nanobind
  rm -f dist/heddle-*.whl
  # scikit-build would choose the compiler that built Python, for which the cache has nothing.
  CXX=${CXX:-c++} quietly .deps/python/bin/pip wheel --no-deps --no-build-isolation --wheel-dir dist \
    --config-settings build-dir=build-wheel .
  echo dist/heddle-*.whl
}

install_wheel() {
  [[ -n $conda ]] || return 0
  install_conda python/tests/environment.yml .deps/torch
  wheel
  quietly .deps/torch/bin/pip install --force-reinstall --no-deps dist/heddle-*.whl
}

# The type stubs of the module that is in build/.
stubs() {
  (cd build/python && "$root/.deps/python/bin/python" -B -m nanobind.stubgen --quiet --include-private -m _core -o _core.pyi)
  echo "# Written by ./dev docs, from python/src/."
  echo "# mypy: disable-error-code=\"override, overload-cannot-match, overload-overlap, type-arg\""
  echo "from numpy.typing import NDArray"
  cat build/python/_core.pyi
}
