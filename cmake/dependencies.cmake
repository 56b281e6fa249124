# What the libraries link. The Vulkan loader and NVRTC are opened at run time instead.
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(heddle_shaderc REQUIRED IMPORTED_TARGET shaderc)
pkg_check_modules(heddle_spirv_tools REQUIRED IMPORTED_TARGET SPIRV-Tools)
pkg_check_modules(heddle_xxhash REQUIRED IMPORTED_TARGET libxxhash)
