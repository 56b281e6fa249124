# What ./dev test installs the wheel into, as .deps/torch. PyPI's torch would bring CUDA's libraries.
name: heddle-torch
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.13=cpu*
  - torchvision=*=cpu*
  - pip
  - pip:
      - expecttest
      - nanobind-backend>=1,<2
      - nvidia-cuda-nvrtc==13.0.*
      - pytest
      - timm
      - transformers>=5.17,<6
