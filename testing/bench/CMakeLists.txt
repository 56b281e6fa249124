# What graphs cost the host. `./dev bench` runs it at full size.
heddle_executable(heddle_bench_graphs main.cpp)
target_link_libraries(heddle_bench_graphs PRIVATE heddle::heddle)
target_compile_options(heddle_bench_graphs PRIVATE -O0)
heddle_add_test(bench.graphs $<TARGET_FILE:heddle_bench_graphs> reference 10)
