# The llama.cpp that the back end is built for by default. ./dev installs it into .deps/llama.
name: heddle-llama
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu*
