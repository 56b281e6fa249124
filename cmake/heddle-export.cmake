# heddle_export(name SUBJECT id-or-file FOR target [LOAD library...] [OPTIONS argument...])
# runs `heddle export` at build time. Linking the target `name` puts NAME.h on the include path, and
# links nothing. HEDDLE_COMMAND names another heddle to run, as a cross build needs.
function(heddle_export name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SUBJECT;FOR" "LOAD;OPTIONS")
  if(NOT arg_SUBJECT OR NOT arg_FOR OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Write heddle_export(name SUBJECT id-or-file FOR target "
                        "[LOAD library...] [OPTIONS argument...])")
  endif()
  if(HEDDLE_COMMAND)
    set(command ${HEDDLE_COMMAND})
  elseif(TARGET heddle::command)
    set(command heddle::command)
  else()
    message(FATAL_ERROR "heddle_export needs the heddle command. Turn HEDDLE_BUILD_TOOLS on, or "
                        "set HEDDLE_COMMAND to its path")
  endif()

  set(inputs ${command} ${arg_LOAD})
  if(arg_SUBJECT MATCHES "\\.hd$")
    cmake_path(ABSOLUTE_PATH arg_SUBJECT)
    list(APPEND inputs ${arg_SUBJECT})
  endif()
  foreach(library IN LISTS arg_LOAD)
    if(TARGET ${library})
      set(library $<TARGET_FILE:${library}>)
    endif()
    list(APPEND arg_OPTIONS --load ${library})
  endforeach()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.export)
  add_custom_command(OUTPUT ${folder}/${name}.h ${folder}/${name}.json DEPENDS ${inputs} VERBATIM
    COMMAND ${command} export ${arg_SUBJECT} --for ${arg_FOR} --name ${name} -o ${folder}
            ${arg_OPTIONS}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(${name} INTERFACE ${folder}/${name}.h)
  target_include_directories(${name} INTERFACE ${folder})
endfunction()
