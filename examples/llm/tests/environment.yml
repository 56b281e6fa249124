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
      # The owners of the layouts and the test data that tools/tests/owners checks against.
      - bitsandbytes>=0.51,<1
      - compressed-tensors>=0.21,<1
      - mlx[cpu]>=0.32,<1
      - nvidia-modelopt>=0.49,<1
      - onnx>=1.24,<2
