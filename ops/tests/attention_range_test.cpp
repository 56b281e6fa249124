// Attention gives what the plain formula does, whatever the size of what a query sees, and whatever
// lies where none looks.
#include <fmt/format.h>

#include "plain_results.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Values = std::function<double(int64_t)>;
using Sees = std::function<bool(int64_t query, int64_t key)>;

constexpr int64_t kHead = 32;
constexpr int64_t kKeys = 40;
constexpr double kF32Error = 0x1p-16;
/// q, k, v and the weights may each be rounded to f16, and the logits here are below 4.
constexpr double kF16Error = (2 * 2 * 4 + 2) * 0x1p-11;

/// For one head, with a scale of 1/32.
std::vector<double> attend(const Named<HostTensor>& inputs, const Sees& sees) {
  const std::vector<double> q = inputs.at("q").values();
  const std::vector<double> k = inputs.at("k").values();
  const std::vector<double> v = inputs.at("v").values();
  std::vector<double> y(q.size());
  for (int64_t query = 0; query * kHead < std::ssize(q); ++query) {
    const std::span<double> row = std::span(y).subspan(query * kHead, kHead);
    double total = 0;
    for (int64_t key = 0; key < kKeys; ++key) {
      if (!sees(query, key)) continue;
      double score = 0;
      for (int64_t d = 0; d < kHead; ++d) score += q[query * kHead + d] * k[key * kHead + d];
      const double weight = std::exp(score / kHead);
      total += weight;
      for (int64_t d = 0; d < kHead; ++d) row[d] += weight * v[key * kHead + d];
    }
    for (double& value : row) value /= total;
  }
  return y;
}

PlainResult attention(
    const std::string& op, const Named<HostTensor>& inputs, Attributes attributes,
    const Sees& sees = [](int64_t, int64_t) { return true; }) {
  attributes.set("scale", "0.03125");
  attributes.set("dtype", "f32");
  return {op, inputs, attributes, attend(inputs, sees),
          inputs.at("q").type().element == f32 ? kF32Error : kF16Error};
}

HostTensor dense(const std::string& type, int64_t rows, double size) {
  return by_index(fmt::format("{}[1,1,{},{}]", type, rows, kHead),
                  [size](int64_t i) { return size * near_one(i); });
}

/// NaN and infinity in every key that `is_stale`.
HostTensor stale(const std::string& type, const std::function<bool(int64_t key)>& is_stale) {
  return by_index(type, [&](int64_t i) {
    return !is_stale(i / kHead) ? near_one(i) : i % 2 == 0 ? NAN : HUGE_VAL;
  });
}

HostTensor indices(const std::vector<double>& values) {
  return HostTensor::from_values({i32, {std::ssize(values)}}, values);
}

}  // namespace

TEST_CASE("pages behind the window may hold anything", "[range]") {
  const auto paged = [](const std::string& type, int64_t queries) {
    const HostTensor cache =
        stale(type + "[10,4,1,32]", [&](int64_t key) { return key <= kKeys - queries - 10; });
    return attention("nn.paged_attention",
                     {{"q", by_index(fmt::format("{}[{},1,32]", type, queries), near_one)},
                      {"k", cache},
                      {"v", cache},
                      {"page_table", by_index("i32[1,10]", [](int64_t i) { return i; })},
                      {"kv_len", indices({kKeys})},
                      {"q_start", indices({0, double(queries)})}},
                     {{"causal", "bottom_right"}, {"window", "10"}},
                     [&](int64_t query, int64_t key) {
                       const int64_t behind = kKeys - queries + query - key;
                       return behind >= 0 && behind < 10;
                     });
  };
  paged("f32", 1).check_with_every_schedule(Device::open("reference"));
  paged("f16", 3).check_with_every_schedule(Device::open("reference:sm_90a"));
  paged("f16", 1).check_on("vulkan", {"flash"});
  paged("f16", 1).check_on("cuda-sim", {"matrix"});
}

TEST_CASE("keys that no query sees may hold anything", "[range]") {
  const auto check = [](const Attributes& attributes, Named<HostTensor> inputs, const Sees& sees) {
    const HostTensor cache = stale("f16[1,1,40,32]", [&](int64_t key) {
      return !sees(0, key) && !sees(1, key) && !sees(2, key);
    });
    inputs.insert({{"q", dense("f16", 3, 1)}, {"k", cache}, {"v", cache}});
    for (const char* op : {"nn.attention", "nn.flash_attention"})
      attention(op, inputs, attributes, sees).check_on("reference:sm_80");
  };
  check({{"causal", "top_left"}}, {}, [](int64_t query, int64_t key) { return key <= query; });
  check({{"causal", "bottom_right"}, {"window", "5"}}, {{"kv_len", indices({30})}},
        [](int64_t query, int64_t key) { return key <= 27 + query && key > 22 + query; });
  check({}, {{"mask", by_index("bool[40]", [](int64_t key) { return key % 3 != 0; })}},
        [](int64_t, int64_t key) { return key % 3 != 0; });
}

TEST_CASE("a cache beyond or below f16 is right with f16 queries", "[range]") {
  struct Sizes {
    std::string format;
    double q, k, v;
  };
  for (const auto& [format, q, k, v] : std::vector<Sizes>{{"q8_0", 1e-5, 1e5, 1},
                                                          {"q8_0", -1e-5, 1e5, 1e6},
                                                          {"q8s/row", 1e4, 1e-4, 1e-9},
                                                          {"e4m3/row", 6e3, 1e-5, 1e35},
                                                          {"bf16", 1e-5, 1e5, 1e-9}}) {
    INFO(format << " with k near " << k << " and v near " << v);
    const Named<HostTensor> inputs = {
        {"q", dense("f16", 17, q)}, {"k", dense(format, kKeys, k)}, {"v", dense(format, kKeys, v)}};
    for (const char* op : {"nn.attention", "nn.flash_attention"}) {
      for (const char* id : {"reference:rdna3", "reference:sm_90a"})
        attention(op, inputs, {}).check_on(id);
    }
  }
}

TEST_CASE("one key beyond f16 keeps its weight, and NaN reaches those who see it", "[range]") {
  const HostTensor k = by_index("q8_0[1,1,40,32]", [](int64_t i) { return i == 70 ? 1e5 : 0; });
  const HostTensor v =
      by_index("q8s/row[1,1,40,32]", [](int64_t i) { return i / kHead == 2 ? 50 : near_one(i); });
  const PlainResult large =
      attention("nn.flash_attention", {{"q", dense("f16", 17, -1e-4)}, {"k", k}, {"v", v}}, {});
  large.check_on("cuda-sim:sm_90a", {"matrix", "warpgroup"});
  large.check(Device::open("reference:sm_80"), parse_schedule("matrix:keys=16,splits=3"));

  const HostTensor spoiled =
      by_index("f32[1,1,40,32]", [](int64_t i) { return i == 70 ? NAN : near_one(i); });
  attention("nn.flash_attention",
            {{"q", dense("f32", 5, 1)}, {"k", dense("f32", kKeys, 1)}, {"v", spoiled}},
            {{"causal", "top_left"}}, [](int64_t query, int64_t key) { return key <= query; })
      .check_with_every_schedule(Device::open("reference"));
}

TEST_CASE("values do not overflow before they are divided by the weights' sum", "[range]") {
  const PlainResult result = attention(
      "nn.flash_attention",
      {{"q", dense("f32", 2, 1)}, {"k", dense("f32", kKeys, 1)}, {"v", dense("f32", kKeys, 1e38)}},
      {});
  result.check_with_every_schedule(Device::open("reference"));
  result.check_on("vulkan");
}
