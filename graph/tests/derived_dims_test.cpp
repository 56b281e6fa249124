#include "graphs.hpp"

using namespace heddle;

TEST_CASE("sizes derived from a name reach the kernels, fused or not") {
  const std::string text = R"(graph g(x: f32[m<=5,6]) -> (y) {
    fours = tensor.reshape(x, shape=-1x4)
    positive = math.relu(fours)
    back = tensor.reshape(positive, shape=mx6)
    added = math.add(back, x)
    both = tensor.concat(added, x)
    last = tensor.slice(both, start=-3)
    y = math.sum(last)
  })";
  const HostTensor x =
      data::by_index([](int64_t i) { return double(i - 8); })(parse_type("f32[2,6]"), 0);
  testing::on_each_device([&](const Device& device) {
    for (const char* passes : {"none", "default"}) {
      INFO(passes);
      CHECK(testing::GraphRun(device, text, {passes}, {{"x", x}}).outputs.at("y") ==
            std::vector<double>{9, -33, 3});
    }
  });
}
