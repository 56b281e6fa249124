# What the libraries and the command need. ./dev installs it into .deps/env.
# The C++ compiler is the system's.
name: heddle
channels:
  - conda-forge
dependencies:
  - cmake=4.4
  - ninja=1.13
  - pkg-config=0.29
  - ccache=4.14
  - cli11=2.7
  - fmt=12.2
  - nlohmann_json=3.12
  - xxhash=0.8
  - dlpack=1.3
  - shaderc=2026.3
  - glslang=16.6
  - spirv-tools=2026.2
  - libvulkan-headers=1.4.341
  - libvulkan-loader=1.4.341
  - mesa-lavapipe=26.2
  # Older drivers and tools refuse the PTX of a newer NVRTC.
  - cuda-nvrtc=13.0
  - cuda-nvdisasm=13.0
