// How many kernels a model's steps take, on every kind of target.
#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

size_t kernels(const std::string& id, const Named<std::string>& inputs,
               const Attributes& attributes, const Target& target) {
  Named<TensorType> types;
  for (const auto& [name, type] : inputs) types.emplace(name, parse_type(type));
  const OpEntry& op = ops().find(id);
  return build_programs(op, op.resolve(types, attributes), target).size();
}

}  // namespace

TEST_CASE("sampling from a large vocabulary is one dispatch") {
  for (const Target& target : known_targets())
    CHECK(kernels("nn.sample", {{"logits", "f32[4,151936]"}, {"u", "f32[4]"}},
                  {{"top_k", "40"}, {"top_p", "0.9"}, {"min_p", "0.05"}}, target) == 1);
}

TEST_CASE("a mixture of experts takes at most five dispatches, with its router") {
  for (const Target& target : known_targets()) {
    for (const std::string rows : {"1", "512"}) {
      CAPTURE(target.name, rows);
      const std::string x = "f16[" + rows + ",2048]";
      CHECK(kernels("nn.router", {{"x", x}, {"w", "f16[128,2048]"}}, {{"k", "8"}}, target) +
                kernels("nn.experts",
                        {{"x", x},
                         {"weights", "f32[" + rows + ",8]"},
                         {"ids", "i32[" + rows + ",8]"},
                         {"gate", "q4_0[128,768,2048]"},
                         {"up", "q4_0[128,768,2048]"},
                         {"down", "q4_0[128,2048,768]"}},
                        {}, target) <=
            5);
    }
  }
}
