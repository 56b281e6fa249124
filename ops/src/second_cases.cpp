// Sizes are constants in a kernel, so most kernels are built by one case alone. These cases run
// such a kernel again where its first case leaves parts of it idle.
#include "second_cases.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"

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

/// These reach the rows and columns of a tile that the first sizes leave out.
std::vector<Resizing> resizings() {
  return {
      {"linalg.matmul", "named sizes", {{"m", 67}, {"k", 64}, {"n", 32}}},
      {"linalg.matmul", "a named batch of one", {{"c", 3}}},
      {"nn.attention",
       "named sizes",
       {{"b", 3}, {"h", 3}, {"g", 3}, {"s", 4}, {"t", 65}, {"d", 16}, {"e", 8}}},
      {"nn.flash_attention",
       "named sizes",
       {{"b", 3}, {"h", 3}, {"g", 3}, {"s", 4}, {"t", 65}, {"d", 16}, {"e", 8}}},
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

Case resized(const Resizing& resizing, const std::vector<Case>& cases) {
  const auto first = std::ranges::find(cases, resizing.name, &Case::name);
  if (first == cases.end())
    fail(ErrorKind::internal, "{} has no case '{}'", resizing.op, resizing.name);
  Case again = *first;
  again.name += ", again at";
  for (const auto& [name, size] : resizing.sizes) again.name += fmt::format(" {}={}", name, size);
  again.sizes = resizing.sizes;
  return again;
}

}  // namespace

OpEntry with_second_cases(OpEntry op) {
  op.cases = [id = op.id, own = op.cases] {
    const std::vector<Case> firsts = own();
    std::vector<Case> all = firsts;
    for (const Case& first : firsts) {
      if (!first.golden.empty()) add_on_random_floats(first, all);
    }
    for (const Resizing& resizing : resizings()) {
      if (resizing.op == id) all.push_back(resized(resizing, firsts));
    }
    return all;
  };
  return op;
}

}  // namespace heddle::detail
