# What ./dev installs into .deps/env. The C++ compiler is the system's.
name: heddle
channels:
  - conda-forge
dependencies:
  - cmake=4.4
  - ninja=1.13
  - pkg-config=0.29
  - ccache=4.14
  - catch2=3.16
  - cli11=2.7
  - fmt=12.2
  - nlohmann_json=3.12
  - rapidjson=1.1
  - xxhash=0.8
  - pcre2=10.47
  - libutf8proc=2.11
  - dlpack=1.3
  - shaderc=2026.3
  - glslang=16.6
  - spirv-tools=2026.2
  - libvulkan-headers=1.4.341
  - libvulkan-loader=1.4.341
  - vulkan-validation-layers=1.4.341
  - mesa-lavapipe=26.2
  # Older drivers and tools refuse the PTX of a newer NVRTC.
  - cuda-nvrtc=13.0
  - cuda-nvdisasm=13.0
  # Tests only: NVIDIA's own header to check the driver's declarations against, and its stub.
  - cuda-cudart-dev=13.0
  - cuda-driver-dev=13.0
  # Only for examples/tensor_parallel.
  - openmpi=5.0
