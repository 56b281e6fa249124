heddle_library(codegen USES ir
               LINKS PkgConfig::heddle_shaderc PkgConfig::heddle_spirv_tools ${CMAKE_DL_LIBS})
# shaderc cannot be asked for its version, which the kernel cache needs.
set_source_files_properties(src/compile/spirv.cpp PROPERTIES
  COMPILE_DEFINITIONS "HEDDLE_SHADERC_VERSION=\"${heddle_shaderc_VERSION}\";HEDDLE_SHADERC_HAS_MATRICES=$<BOOL:${HEDDLE_SHADERC_HAS_MATRICES}>")
