#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
#endif

#include "../src/golden.hpp"
#include "heddle/conformance/check_library.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/registry/op_library.hpp"

using namespace heddle;

TEST_CASE("the library conforms") {
  CHECK(check_op_library(builtin_ops(), EXAMPLE_OPS, {Device::open("reference")}));
}

TEST_CASE("tq2_0 is quantised to the bytes that the gguf package gives") {
  Registry registry = builtin_ops();
  load_op_library(registry, EXAMPLE_OPS);
  const TensorType type = parse_type("tq2_0[3,256]", registry.formats);
  const Comparison result =
      compare(example::golden::input(0)(type, 0), {.bytes = example::golden::ternary()(type, 0)});
  INFO(result.first_mismatch);
  CHECK(result.passed());
}
