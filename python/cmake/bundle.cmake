# Run when a wheel is installed into: copies what `module` links to `destination`, with Vulkan's
# loader, which it opens. The C and C++ libraries stay the system's, as the drivers need those.
file(GET_RUNTIME_DEPENDENCIES MODULES ${module} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^(ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so)")
foreach(library IN LISTS libraries loader)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} file)
  file(COPY_FILE ${file} ${destination}/${name})
endforeach()
