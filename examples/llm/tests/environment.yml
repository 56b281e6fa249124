# What ./dev test --full installs into .deps/transformers. PyPI's torch would bring CUDA's libraries.
name: heddle-transformers
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13=cpu*
  - pip
  - pip:
      - gguf>=0.19,<1
      - transformers>=5.17,<6
