find_package(CLI11 QUIET)
# 10.40 is the first to know Unicode's White_Space.
pkg_check_modules(heddle_pcre2 QUIET IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(heddle_utf8proc QUIET IMPORTED_TARGET libutf8proc)
if(NOT heddle_pcre2_FOUND OR NOT heddle_utf8proc_FOUND OR NOT CLI11_FOUND)
  message(WARNING "heddle-llm is skipped: it needs CLI11, utf8proc, and PCRE2 10.40 or later")
  heddle_skip_test(llm "CLI11, utf8proc, and PCRE2 10.40 or later")
  return()
endif()

add_library(heddle_llm STATIC network.cpp decoder.cpp batch.cpp tokenizer.cpp unicode.cpp
            jinja/expression.cpp jinja/jinja.cpp jinja/lexer.cpp jinja/values.cpp
            load/gguf.cpp load/hugging_face.cpp load/load.cpp load/vocabulary.cpp)
heddle_compile_options(heddle_llm)
target_include_directories(heddle_llm PUBLIC .)
target_link_libraries(heddle_llm PUBLIC heddle::heddle nlohmann_json::nlohmann_json
                      PRIVATE PkgConfig::heddle_pcre2 PkgConfig::heddle_utf8proc)

heddle_executable(heddle-llm main.cpp)
target_link_libraries(heddle-llm PRIVATE heddle_llm CLI11::CLI11)
# Optimising the command line's code would cost more build time than it could save.
target_compile_options(heddle-llm PRIVATE -O0)

heddle_tests(llm)
target_link_libraries(test_llm PRIVATE heddle_llm)
target_compile_definitions(test_llm PRIVATE HEDDLE_LLM="$<TARGET_FILE:heddle-llm>"
                           HEDDLE_LLM_EXPECTED="${CMAKE_CURRENT_SOURCE_DIR}/tests/tiny.json")
add_dependencies(test_llm heddle-llm heddle_cuda_sim)
# GCC 12's leak checker misreads NVRTC's thread-local storage, and crashes at exit.
set_property(TEST llm APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0)
