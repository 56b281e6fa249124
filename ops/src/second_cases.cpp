// Sizes are constants in a kernel, so most kernels are built by one case alone. These cases run
// such a kernel again where its first case leaves parts of it idle.
#include "second_cases.hpp"

#include <fmt/format.h>

namespace heddle::detail {
namespace {

/// A golden vector's floats are often level or zero, so that its answer can be worked out by hand.
void add_on_random_floats(const Case& golden, std::vector<Case>& cases) {
  Case again = golden;
  again.name += ", on random floats";
  again.golden.clear();
  bool changed = false;
  for (Case::Input& input : again.inputs) {
    if (!input.data || !is_float(parse_type(input.type).element.scalar())) continue;
    input.data = data::uniform(-4, 4);
    changed = true;
  }
  if (changed) cases.push_back(again);
}

struct Resizing {
  std::string op, name;
  Named<int64_t> sizes;
};

/// Each stays in its size classes, and fills the tiles that the first sizes leave short.
std::vector<Resizing> resizings() {
  return {
      {"linalg.matmul", "named sizes", {{"m", 67}, {"k", 64}, {"n", 32}}},
      {"nn.linear", "named rows", {{"m", 4}}},
      {"nn.linear", "named depth", {{"m", 4}, {"k", 256}, {"n", 64}}},
      {"nn.linear_pair", "named sizes, one of them 0", {{"m", 4}, {"n", 1}, {"p", 64}}},
      {"nn.gated_linear", "two formats, named rows", {{"m", 64}}},
      {"nn.expert_linear", "named tokens, most to one expert", {{"n", 64}}},
      {"nn.multi_head_attention", "odd head sizes, named tokens", {{"s", 4}, {"t", 7}}},
      {"math.add", "names that turn out to be 1", {{"m", 2}, {"n", 4}, {"k", 2}, {"j", 1}}},
      {"math.add", "names that turn out to be 1", {{"m", 1}, {"n", 2}, {"k", 3}, {"j", 2}}},
  };
}

void add_resized(const Case& first, const Named<int64_t>& sizes, std::vector<Case>& cases) {
  Case& again = cases.emplace_back(first);
  again.name += ", again at";
  for (const auto& [name, size] : sizes) again.name += fmt::format(" {}={}", name, size);
  again.sizes = sizes;
}

}  // namespace

OpEntry with_second_cases(OpEntry op) {
  op.cases = [id = op.id, own = op.cases] {
    const std::vector<Case> firsts = own();
    std::vector<Case> all = firsts;
    for (const Case& first : firsts) {
      if (!first.golden.empty()) add_on_random_floats(first, all);
      for (const Resizing& resizing : resizings()) {
        if (resizing.op == id && resizing.name == first.name)
          add_resized(first, resizing.sizes, all);
      }
    }
    return all;
  };
  return op;
}

}  // namespace heddle::detail
