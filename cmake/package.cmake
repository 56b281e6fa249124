# What an installation has beside its targets: the files for find_package and pkg-config, and the
# archive. They name heddle's own files only relative to themselves, so the prefix can be moved.
include(CMakePackageConfigHelpers)

# What a user's program must link beside heddle. Shared libraries bring the rest themselves.
set(linked_files ${heddle_cxx_library})
set(system_libraries "")
if(NOT BUILD_SHARED_LIBS)
  list(PREPEND linked_files ${heddle_dependency_files})
  list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE system_libraries)
  list(APPEND system_libraries ${CMAKE_THREAD_LIBS_INIT})
endif()
set(linked_names ${linked_files})
list(TRANSFORM linked_names REPLACE "^/.*/lib([^/]+)\\.(a|so[.0-9]*)$" \\1)

function(heddle_install_cmake_package)
  set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/heddle)
  list(TRANSFORM function_files REPLACE .*/ "" OUTPUT_VARIABLE function_names)
  configure_file(cmake/heddle-config.cmake.in package/heddle-config.cmake @ONLY)
  write_basic_package_version_file(package/heddle-config-version.cmake
                                   COMPATIBILITY SameMinorVersion)
  install(EXPORT heddle-targets NAMESPACE heddle:: DESTINATION ${destination})
  install(FILES ${PROJECT_BINARY_DIR}/package/heddle-config.cmake
                ${PROJECT_BINARY_DIR}/package/heddle-config-version.cmake ${function_files}
          DESTINATION ${destination})
endfunction()

function(heddle_install_pkg_config)
  set(here ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${here}
             OUTPUT_VARIABLE to_headers)
  set(dirs [[${libdir}]])
  if(linked_files)
    list(APPEND dirs ${heddle_dependency_dirs})
  endif()
  list(TRANSFORM dirs PREPEND -L OUTPUT_VARIABLE flags)
  if(NOT CMAKE_SKIP_RPATH AND NOT CMAKE_SKIP_INSTALL_RPATH)
    list(TRANSFORM dirs PREPEND -Wl,-rpath,)
    list(APPEND flags ${dirs})
  endif()
  list(TRANSFORM folders REPLACE ^ops$ "kernels;ops")
  list(REVERSE folders)
  list(TRANSFORM folders PREPEND -lheddle_)
  list(TRANSFORM linked_names PREPEND -l)
  list(APPEND flags ${folders} ${linked_names} ${system_libraries})
  if(HEDDLE_SANITIZE)
    list(APPEND flags -fsanitize=${HEDDLE_SANITIZE})
  endif()
  list(TRANSFORM flags REPLACE " " "\\\\ ")
  list(JOIN flags " " flags)
  configure_file(cmake/heddle.pc.in package/heddle.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/heddle.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

heddle_install_cmake_package()
heddle_install_pkg_config()
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/heddle)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
  # There is no source archive, which would take .deps and the build folders too.
  file(REMOVE ${CPACK_SOURCE_OUTPUT_CONFIG_FILE})
endif()
