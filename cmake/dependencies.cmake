# What the libraries link. The Vulkan loader and NVRTC are opened at run time instead.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "heddle needs more of C++20 than Clang had before version 16, and this is "
                      "Clang ${CMAKE_CXX_COMPILER_VERSION}")
endif()

find_package(Threads REQUIRED)
# A project that adds this folder may have made these two itself.
if(NOT TARGET fmt::fmt)
  find_package(fmt REQUIRED)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(heddle_xxhash REQUIRED IMPORTED_TARGET libxxhash)
set(modules PkgConfig::heddle_xxhash)
if(HEDDLE_VULKAN)
  include(${CMAKE_CURRENT_LIST_DIR}/shaderc.cmake)
  list(APPEND modules PkgConfig::heddle_shaderc PkgConfig::heddle_spirv_tools)
endif()

# DLPack is one header, which has had the fp8 types since version 1.1.
find_path(HEDDLE_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
set(has_dlpack OFF)
if(HEDDLE_DLPACK_INCLUDE_DIR)
  file(STRINGS ${HEDDLE_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h fp8_types REGEX kDLFloat8_e4m3fn)
  if(fp8_types)
    set(has_dlpack ON)
  endif()
endif()
option(HEDDLE_DLPACK "from_dlpack and to_dlpack, which need dlpack.h 1.1 or later" ${has_dlpack})
if(HEDDLE_DLPACK AND NOT has_dlpack)
  message(FATAL_ERROR "HEDDLE_DLPACK needs dlpack/dlpack.h, version 1.1 or later. Put its prefix on "
                      "CMAKE_PREFIX_PATH, or set HEDDLE_DLPACK=OFF")
endif()

# heddle_dependency_files: those libraries, each by its path if it has one and otherwise by name.
set(heddle_dependency_files fmt)
get_target_property(is_imported fmt::fmt IMPORTED)
if(is_imported)
  get_target_property(heddle_dependency_files fmt::fmt LOCATION)
endif()
foreach(module IN LISTS modules)
  get_target_property(files ${module} INTERFACE_LINK_LIBRARIES)
  list(APPEND heddle_dependency_files ${files})
endforeach()

# heddle_dependency_dirs: their folders, apart from the system's.
set(heddle_dependency_dirs ${heddle_dependency_files})
list(FILTER heddle_dependency_dirs INCLUDE REGEX ^/)
list(TRANSFORM heddle_dependency_dirs REPLACE /[^/]*$ "")
list(REMOVE_DUPLICATES heddle_dependency_dirs)
list(REMOVE_ITEM heddle_dependency_dirs ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES}
     ${CMAKE_PLATFORM_IMPLICIT_LINK_DIRECTORIES})

# heddle_cxx_library: conda-forge's libraries need the newer libstdc++ that lies beside them. A
# process has only one, so every program that uses heddle must then link that one.
set(heddle_cxx_library "")
foreach(dir IN LISTS heddle_dependency_dirs)
  if(EXISTS ${dir}/libstdc++.so)
    set(heddle_cxx_library ${dir}/libstdc++.so)
    break()
  endif()
endforeach()
