// Sizes are constants in a kernel, so most kernels are built by one case alone. These cases run
// such a kernel again where its first case leaves parts of it idle, or has level data.
#include "second_cases.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline ops {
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

/// Real activations have a few channels far larger than the rest. Matrix units align a sum to its
/// largest term, so those cost the others digits that level data would keep.
HostTensor with_outliers(const TensorType& type, uint64_t seed) {
  std::vector<double> values = HostTensor::random({f32, type.shape}, seed).values();
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % type.dim(-1).size % 61 == 5) values[i] *= 50;
  }
  return HostTensor::from_values(type, values);
}

/// One for each kind of unit and of decoding, by op.
constexpr std::pair<std::string_view, std::string_view> kWithOutliers[] = {
    {"linalg.matmul", "a long f16 sum"},
    {"linalg.matmul", "tf32"},
    {"linalg.matmul", "fp8 on its own units"},
    {"nn.linear", "f16 by q4_0"},
    {"nn.linear", "one f16 row, past two rounds of a warp"},
    {"nn.linear", "bf16 by a scheme"},
    {"nn.linear", "f16 by affine codes"},
    {"nn.linear", "a long row"},
    {"nn.gated_linear", "two formats, named rows"},
    {"nn.attention", "bf16, quantised, head size 160"},
    {"nn.flash_attention", "bf16, quantised, head size 160"},
    {"nn.flash_attention", "decode"},
    {"nn.flash_attention", "f16 prefill"},
    {"nn.rms_norm", "a model's rows"},
    {"nn.layer_norm", "long rows"},
};

Case copy_of(const std::vector<Case>& cases, std::string_view op, std::string_view name) {
  const auto first = std::ranges::find(cases, name, &Case::name);
  if (first == cases.end()) fail(ErrorKind::internal, "{} has no case '{}'", op, name);
  return *first;
}

Case given_outliers(Case again) {
  again.name += ", with outliers";
  for (Case::Input& input : again.inputs) {
    if (!input.data) input.data = with_outliers;
  }
  return again;
}

/// Random data whose first row, and every third after it, is this many times as large.
CaseData with_large_rows(double factor) {
  return [factor](const TensorType& type, uint64_t seed) {
    std::vector<double> values = HostTensor::random({f32, type.shape}, seed).values();
    for (size_t i = 0; i < values.size(); ++i) {
      if (i / type.dim(-1).size % 3 == 0) values[i] *= factor;
    }
    return HostTensor::from_values(type, values);
  };
}

/// A main loop overflows on these where the plain formula does not, so sums must be redone.
void add_past_range(std::string_view op, Case again, std::vector<Case>& cases) {
  const auto random_input = [&](std::string_view name) -> Case::Input* {
    const auto found = std::ranges::find(again.inputs, name, &Case::Input::name);
    return found == again.inputs.end() || found->data ? nullptr : &*found;
  };
  Case::Input* x = random_input("x");
  Case::Input* w = random_input("w");
  Case::Input* v = random_input("v");
  if (v != nullptr && v->type.starts_with("f32")) {
    v->data = data::uniform(1e38, 3e38);
  } else if (!op.ends_with("linear") || x == nullptr || w == nullptr ||
             !w->type.starts_with("q4_0")) {
    return;
  } else if (x->type.starts_with("f16")) {
    x->data = data::uniform(-0x1p-8, 0x1p-8);
    w->data = with_large_rows(1e5);
  } else {
    x->data = with_large_rows(1e38);
    w->data = data::uniform(-0x1p-8, 0x1p-8);
  }
  again.name += ", past the main loop's range";
  cases.push_back(again);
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
  Case again = copy_of(cases, resizing.op, resizing.name);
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
    for (const Case& first : firsts) add_past_range(id, first, all);
    for (const auto& [op_id, name] : kWithOutliers) {
      if (op_id == id) all.push_back(given_outliers(copy_of(firsts, id, name)));
    }
    return all;
  };
  return op;
}

}  // namespace heddle::detail::inline ops
