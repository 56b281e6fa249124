// Seeded random graphs must give the same answers with and without the passes.
#include <random>

#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

class RandomGraph {
 public:
  explicit RandomGraph(uint32_t seed) : random_(seed) {
    for (const char* type : {"f32[m<=9,8]", "f32[m,8]", "f32[8]"})
      values_.push_back(builder_.input("x" + std::to_string(values_.size()), type));
    for (const char* type : {"f32[8,8]", "f32[8,1]", "f32[8]", "q8s/row[8,8]", "q4s/none[8,8]"})
      values_.push_back(
          builder_.input("w" + std::to_string(values_.size()), type, Graph::Kind::constant));
  }

  Graph make() {
    const size_t inputs = values_.size();
    for (const size_t wanted = inputs + 3 + below(14); values_.size() < wanted;) {
      try {
        values_.push_back(node());
      } catch (const Error&) {
        continue;  // The operands did not suit the op.
      }
    }
    std::vector<GraphBuilder::Value> outputs = {values_.back()};
    for (size_t i = inputs; i + 1 < values_.size(); ++i) {
      if (below(5) == 0) outputs.push_back(values_[i]);
    }
    return builder_.finish(outputs);
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  std::string one_of(const std::vector<std::string>& choices) {
    return choices[below(choices.size())];
  }
  /// Often the latest, which makes chains.
  GraphBuilder::Value pick() {
    return values_[below(2) == 0 ? values_.size() - 1 : below(values_.size())];
  }

  GraphBuilder::Value node() {
    const GraphBuilder::Value a = pick();
    const GraphBuilder::Value b = pick();
    switch (below(12)) {
      case 0: return builder_.call(one_of({"math.tanh", "math.silu", "quant.dequantize"}), {a});
      case 1: return builder_.call("math.mul", {a, 0.25});
      case 2: return builder_.call(one_of({"nn.softmax", "math.sum", "math.amax"}), {a});
      case 3: return builder_.call(one_of({"nn.linear", "linalg.matmul"}), {a, b});
      case 4: return builder_.call("nn.rms_norm", {a, b}, {{"eps", "1"}});
      case 5:
        return builder_.call("tensor.reshape", {a}, {{"shape", one_of({"-1x8", "-1x2x4", "-1"})}});
      case 6: return builder_.call("tensor.transpose", {a}, {{"order", one_of({"1x0", "1x0x2"})}});
      case 7:
        return builder_.call("tensor.slice", {a}, {{"axis", one_of({"0", "-1"})}, {"start", "-1"}});
      case 8: return builder_.call("tensor.concat", {a, a}, {{"axis", "0"}});
      default: return builder_.call(one_of({"math.add", "math.sub", "math.max"}), {a, b});
    }
  }

  std::mt19937 random_;
  GraphBuilder builder_{ops(), "random"};
  std::vector<GraphBuilder::Value> values_;
};

void check_seeds(uint32_t first, uint32_t end) {
  const Device device = Device::open("reference");
  // With 8 rows, a name fits wherever inference took it that it might.
  const Named<HostTensor> rows = {{"x0", HostTensor::random(parse_type("f32[8,8]"), 1)},
                                  {"x1", HostTensor::random(parse_type("f32[8,8]"), 2)}};
  uint32_t compared = 0;
  for (uint32_t seed = first; seed < end; ++seed) {
    const std::string text = to_text(RandomGraph(seed).make(), ops());
    INFO("seed " << seed << "\n" << text);
    const std::string after = rewritten(text, "default");
    INFO(after);
    std::optional<GraphRun> plain;
    try {
      plain.emplace(device, text, std::vector<std::string>{"none"}, rows);
    } catch (const Error& error) {
      REQUIRE(std::string(error.what()).starts_with("graph random: at '"));
      continue;
    }
    const GraphRun fused(device, after, {"none"}, rows);
    CHECK(largest_difference(fused, *plain) < 1e-3);
    CHECK(fused.dispatches <= plain->dispatches);
    ++compared;
  }
  CHECK(compared > (end - first) / 2);
}

}  // namespace

TEST_CASE("random graphs give the same with and without passes") { check_seeds(0, 40); }
TEST_CASE("so do those in which fusion opens the way for an earlier pass") {
  for (const uint32_t seed : {854, 900}) check_seeds(seed, seed + 1);
}
TEST_CASE("many more random graphs do", "[.full]") { check_seeds(40, 1000); }
