// What fuzzing the readers found.
#include "file_bytes.hpp"
#include "testing/support.hpp"

namespace heddle::testing {
namespace {

TEST_CASE("a safetensors shape or offset that is no whole number is refused, not rounded") {
  const TemporaryFolder folder;
  for (const std::string fields :
       {R"("shape": [8.5e55], "data_offsets": [0, 1])", R"("shape": [1.5], "data_offsets": [0, 1])",
        R"("shape": [1], "data_offsets": [-0.5, 1])"}) {
    const auto path = folder.write("a.safetensors",
                                   safetensors(R"({"w": {"dtype": "U8", )" + fields + "}}", "x"));
    check_error([&] { static_cast<void>(TensorFile(path)); }, {"'w' needs whole numbers"});
  }
}

}  // namespace
}  // namespace heddle::testing
