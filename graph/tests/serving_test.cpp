// What conformance cannot show of the serving ops: their errors, their bits, and how they fuse.
#include <fmt/format.h>

#include <cmath>

#include "graphs.hpp"
#include "heddle/graph/compiled_op.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Operands = Named<std::string>;

OpCall resolve_changed(const char* id, Operands types, const Operands& changed,
                       const Attributes& attributes = {}) {
  for (const auto& [name, type] : changed) types[name] = type;
  Named<TensorType> parsed;
  for (const auto& [name, type] : types) parsed.emplace(name, parse_type(type));
  return ops().find(id).resolve(parsed, attributes);
}

OpCall paged(const Operands& changed, const Attributes& attributes = {}) {
  return resolve_changed("nn.paged_attention",
                         {{"q", "f16[5,4,16]"},
                          {"k", "f16[12,8,2,16]"},
                          {"v", "f16[12,8,2,16]"},
                          {"page_table", "i32[2,6]"},
                          {"kv_len", "i32[2]"},
                          {"q_start", "i32[3]"}},
                         changed, attributes);
}

HostTensor integers(const std::vector<double>& values, Shape shape = {}) {
  if (shape.empty()) shape = {int64_t(values.size())};
  return HostTensor::from_values({i32, shape}, values);
}

Named<Tensor> uploaded(const Device& device, const Named<HostTensor>& inputs) {
  Named<Tensor> tensors;
  for (const auto& [name, host] : inputs) tensors.emplace(name, Tensor::upload(device, host));
  return tensors;
}

}  // namespace

TEST_CASE("the serving ops name what does not fit", "[serving]") {
  check_error([] { paged({{"q", "f16[5,3,16]"}}); }, {"'k'", "divides the 3 heads"});
  check_error([] { paged({{"q_start", "i32[2]"}}); }, {"'q_start' is i32[2]", "i32[2+1]"});
  check_error([] { paged({{"page_table", "i32[b,6]"}, {"q_start", "i32[b]"}}); }, {"its own"});
  check_error([] { paged({}, {{"causal", "true"}}); }, {"bottom_right"});

  const Operands write = {{"x", "f32[3,2,32]"}, {"slots", "i32[3]"}};
  for (const std::string format : {"q8s", "e4m3/tensor/native", "q4s/row/u32:2"}) {
    check_error(
        [&] { resolve_changed("nn.cache_write", write, {{"cache", format + "[4,8,2,32]"}}); },
        {"would span tokens", "q8_0"});
  }
  check_error([&] { resolve_changed("nn.cache_write", write, {{"cache", "f16[4,8,2,16]"}}); },
              {"'x' is f32[3,2,32]", "[n,2,16]"});

  const Operands rope = {{"x", "f32[3,2,8]"}, {"positions", "i32[3]"}};
  check_error([&] { resolve_changed("nn.rope", rope, {{"x", "f32[3,2,7]"}}); }, {"even D"});
  check_error([&] { resolve_changed("nn.rope", rope, {{"freqs", "f32[5]"}}); }, {"R from 2 to 8"});
  check_error([&] { resolve_changed("nn.rope", rope, {{"positions", "i32[2]"}}); }, {"i32[3]"});
  check_error([&] { resolve_changed("nn.rope", rope, {}, {{"theta", "0"}}); }, {"theta is 0"});
}

TEST_CASE("a sequence has the same bits alone, in a batch and in chunks", "[serving]") {
  const OpCall call = paged({{"q", "f16[n,4,16]"},
                             {"page_table", "i32[b,6]"},
                             {"kv_len", "i32[b]"},
                             {"q_start", "i32[starts]"}},
                            {{"causal", "bottom_right"},
                             {"window", "30"},
                             {"batch_invariant", "true"},
                             {"dtype", "f32"}});
  on_each_device([&](const Device& device) {
    const CompiledOp attention(device, ops().find("nn.paged_attention"), call);
    const Tensor q =
        Tensor::upload(device, HostTensor::random(parse_type("f16[43,4,16]"), 1, -4, 4));
    const auto attend = [&](int first, int end, const std::vector<double>& table,
                            const std::vector<double>& lengths, const std::vector<double>& starts) {
      Named<Tensor> inputs =
          uploaded(device, {{"k", HostTensor::random(call.input("k"), 2)},
                            {"v", HostTensor::random(call.input("v"), 3)},
                            {"page_table", integers(table, {int64_t(lengths.size()), 6})},
                            {"kv_len", integers(lengths)},
                            {"q_start", integers(starts)}});
      inputs.emplace("q", q.slice(0, first, end));
      return attention(inputs)[0].download(device).values();
    };
    const std::vector<double> all =
        attend(0, 43, {0, 1, 2, 3, 4, 5, 11, 7, 9, 6, 8, 10}, {45, 42}, {0, 1, 43});
    for (const auto& [first, end] : {std::pair{1, 43}, {1, 20}, {20, 42}, {42, 43}}) {
      INFO("rows " << first << " to " << end);
      CHECK(attend(first, end, {11, 7, 9, 6, 8, 10}, {end - 1.0}, {0, double(end - first)}) ==
            std::vector(all.begin() + first * 64, all.begin() + end * 64));
    }

    // Where B + 1 is a name, it is checked at launch.
    check_error([&] { attend(0, 1, {0, 1, 2, 3, 4, 5}, {1}, {0}); }, {"'q_start' is i32[1]"});
  });
}

TEST_CASE("rope fuses into cache writes and paged attention", "[serving]") {
  for (const int rows : {1, 9}) {
    const std::string text = fmt::format(R"(
graph step(q: f32[{0},3,32], k: f32[{0},1,32], v: f32[{0},1,32], at: i32[{0}], table: i32[1,2],
           length: i32[1], starts: i32[2], keys: state f32[2,8,1,32], values: state q8_0[2,8,1,32]) -> (y) {{
  turned_q = nn.rope(q, at)
  turned_k = nn.rope(k, at)
  all_keys = nn.cache_write(keys, turned_k, at)
  all_values = nn.cache_write(values, v, at)
  y = nn.paged_attention(turned_q, all_keys, all_values, table, length, starts, causal=bottom_right)
}})",
                                         rows);
    std::vector<double> places;
    for (int i = 12 - rows; i < 12; ++i) places.push_back(i);
    const Named<HostTensor> given = {{"at", integers(places)},
                                     {"table", integers({0, 1}, {1, 2})},
                                     {"length", integers({12})},
                                     {"starts", integers({0, double(rows)})}};
    const GraphRun apart(Device::open("reference"), text, {"none"}, given);
    CHECK(apart.dispatches == 5);
    on_each_device([&](const Device& device) {
      const GraphRun fused(device, text, {"default"}, given);
      CHECK(fused.dispatches == 3);
      CHECK(fused.peak_bytes == 0);
      // Sums of 32 products of values below 1.5, in two orders.
      for (size_t i = 0; i < fused.outputs.at("y").size(); ++i)
        REQUIRE(std::abs(fused.outputs.at("y")[i] - apart.outputs.at("y")[i]) < 1e-5);
    });
  }
}
