# heddle_op_library(name source...) builds libNAME.so, for `heddle --load` and load_op_library.
function(heddle_op_library name)
  add_library(${name} MODULE ${ARGN})
  # Where heddle is static the library gets its own copy of these parts, so the program that loads
  # it need export nothing. They hold no state, and the copy is kept from everything else.
  target_link_libraries(${name} PRIVATE heddle::ops)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # A format's `encode` must round as its kernels do, so the compiler must not fuse its arithmetic.
  target_compile_options(${name} PRIVATE -ffp-contract=off)
endfunction()
