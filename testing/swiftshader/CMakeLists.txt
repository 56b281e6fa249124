# A second Vulkan driver that really runs. It shares no code with Mesa, and has subgroups of 4 and
# no 8-, 16- or 64-bit types.
function(on_swiftshader name label)
  heddle_add_test(swiftshader.${name} sh ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${ARGN})
  set_tests_properties(swiftshader.${name} PROPERTIES LABELS "${label}")
endfunction()

set(files $<TARGET_FILE:test_runtime> --filenames-as-tags)
on_swiftshader(quirks "" ${files} "[#quirks_test]")
on_swiftshader(ir sweep ${files} "[#arithmetic_test],[#control_test],[#memory_test]")

set(conform sh ${PROJECT_SOURCE_DIR}/tools/tests/conform.sh $<TARGET_FILE:heddle_command> vulkan)
on_swiftshader(golden.sample sample ${conform} math.* --sample 0)
on_swiftshader(golden.sweep sweep ${conform} --sample 0)
on_swiftshader(fuzz.programs sweep ${conform} --fuzz 1e9 --fuzz-kind programs --fuzz-count 30)
foreach(ops math.* quant.* tensor.* nn.*_norm nn.cache_write nn.embedding nn.rope nn.softmax)
  on_swiftshader(conform.${ops} sweep ${conform} ${ops})
endforeach()

# Its compiler takes minutes and many gigabytes over the widest tiles, so these get narrow ones.
foreach(ops linalg.* nn.*linear* nn.conv* nn.attention nn.multi_head_attention)
  on_swiftshader(conform.${ops} sweep ${conform} ${ops}
                 --schedule rows:threads=8,lanes=4,m=1,n=1,step=32)
endforeach()
on_swiftshader(conform.tiled sweep ${conform} nn.linear
               --schedule tiled:m=4,n=8,k=16,teams_m=1,teams_n=2,down=1,across=4,stages=1,splits=1)
foreach(op nn.flash_attention nn.paged_attention)
  on_swiftshader(conform.${op} sweep ${conform} ${op} --schedule
                 flash:rows=1,teams=2,keys=4,values=32,down=1,across=4,stages=0,hold=0,splits=2)
endforeach()
