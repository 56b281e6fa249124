# What the libraries link. The Vulkan loader and NVRTC are opened at run time instead.
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(heddle_shaderc REQUIRED IMPORTED_TARGET shaderc)
pkg_check_modules(heddle_spirv_tools REQUIRED IMPORTED_TARGET SPIRV-Tools)
pkg_check_modules(heddle_xxhash REQUIRED IMPORTED_TARGET libxxhash)

# Debian 12's shared libshaderc lacks half of glslang, and crashes if given the rest. Where the
# probe cannot link it, the static one is used.
include(CheckCXXSourceCompiles)
include(CMakePushCheckState)
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::heddle_shaderc)
check_cxx_source_compiles("#include <shaderc/shaderc.h>
  int main() { return shaderc_compiler_initialize() == nullptr; }" HEDDLE_SHADERC_LINKS_ALONE)
cmake_pop_check_state()
if(NOT HEDDLE_SHADERC_LINKS_ALONE)
  pkg_check_modules(heddle_shaderc_static REQUIRED shaderc_combined spirv)
  set_property(TARGET PkgConfig::heddle_shaderc PROPERTY INTERFACE_LINK_LIBRARIES
               ${heddle_shaderc_static_LINK_LIBRARIES})
endif()
