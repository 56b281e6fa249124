#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("a linear with its weights decoded first runs fused and unfused") {
  const std::string text = R"(graph g(x: f32[3,64], w: const q4_0[8,64]) -> (y) {
    d = quant.dequantize(w)
    h = nn.linear(x, d, residual=2)
    y = nn.softmax(h)
  })";
  const Device device = Device::open("reference");
  CHECK(GraphRun(device, text).dispatches == 2);
  CHECK(GraphRun(device, text, {"none"}).dispatches == 3);
}
