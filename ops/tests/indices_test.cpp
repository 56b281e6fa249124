// Indices from data, at and past every edge, in every op that reads one.
#include <algorithm>
#include <climits>
#include <cstring>

#include "check_case.hpp"
#include "heddle/graph/compiled_op.hpp"
#include "heddle/ops/ops.hpp"

using namespace heddle;

namespace {

/// Twelve indices into `count` things. Times a stride, the powers of two wrap to a good offset.
std::vector<double> edges(double count) {
  return {0,       count,   count - 1,     -1,      count + 1, INT_MIN, 1,
          INT_MAX, 1 << 30, (1 << 24) + 1, 1 << 16, -count};
}

/// A GPTQ tensor whose `g_idx` goes through the edges of its groups.
CaseData with_stray_groups(double groups) {
  return [=](const TensorType& type, uint64_t seed) {
    std::vector<Bytes> planes = HostTensor::random(type, seed).planes();
    const CaseData g_idx =
        data::by_index([all = edges(groups)](int64_t i) { return all[i % all.size()]; });
    planes.back() = g_idx({i32, {int64_t(planes.back().size() / 4)}}, 0).planes()[0];
    return HostTensor(type, planes);
  };
}

using Calls = std::vector<std::pair<std::string, Case>>;

Calls index_calls() {
  const auto at = [](double count) { return data::values(edges(count)); };
  Calls calls = {
      {"nn.embedding", {"token ids", {{"table", "q4_0[5,64]"}, {"ids", "i32[12]", at(5)}}}},
      {"nn.expert_linear",
       {"expert ids of one token",
        {{"x", "f32[1,32]"},
         {"w", "f16[4,8,32]"},
         {"ids", "i32[1,12]", at(4)},
         {"bias", "f32[4,8]"}}}},
      {"nn.expert_linear",
       {"expert ids, sorted",
        {{"x", "f32[6,32]"},
         {"w", "f16[4,8,32]"},
         {"ids", "i32[6,2]", at(4)},
         {"bias", "f32[4,8]"}}}},
      {"nn.cache_write",
       {"slots",
        {{"cache", "q8_0[2,4,2,32]"}, {"x", "f32[12,2,32]"}, {"slots", "i32[12]", at(8)}}}},
      {"nn.multi_head_attention",
       {"kv_len",
        {{"q", "f32[12,2,8]"},
         {"k", "f32[12,5,8]"},
         {"v", "f32[12,5,8]"},
         {"kv_len", "i32[12]", at(5)}},
        {{"heads", "2"}, {"causal", "bottom_right"}}}},
      {"nn.paged_attention",
       {"pages, kv_len and q_start",
        {{"q", "f32[24,2,8]"},
         {"k", "f16[4,4,1,8]"},
         {"v", "f16[4,4,1,8]"},
         {"page_table", "i32[12,12]",
          data::by_index([all = edges(4)](int64_t i) { return all[i % 13 % 12]; })},
         {"kv_len", "i32[12]", at(48)},
         {"q_start", "i32[13]", data::by_index([](int64_t i) {
            return i == 0 ? INT_MIN : i == 12 ? INT_MAX : 2 * i;
          })}},
        {{"causal", "bottom_right"}}}},
  };
  for (const char* id : {"nn.attention", "nn.flash_attention"}) {
    calls.push_back({id,
                     {"kv_len",
                      {{"q", "f32[12,2,2,8]"},
                       {"k", "f16[12,1,5,8]"},
                       {"v", "f16[12,1,5,8]"},
                       {"kv_len", "i32[12]", at(5)}},
                      {{"causal", "bottom_right"}, {"window", "3"}}}});
  }
  return calls;
}

/// The same in i64, where the ends of i32 become values whose low halves are good indices.
Calls i64_calls() {
  Calls calls = index_calls();
  for (auto& call : calls) {
    for (Case::Input& input : call.second.inputs) {
      if (!input.type.starts_with("i32")) continue;
      input.type.replace(0, 3, "i64");
      input.data = [narrow = input.data](const TensorType& type, uint64_t seed) {
        std::vector<double> values = narrow(type, seed).values();
        std::ranges::replace(values, INT_MIN, 1 - 0x1p32);
        std::ranges::replace(values, INT_MAX, 1 + 0x1p32);
        return HostTensor::from_values(type, values);
      };
    }
  }
  calls.push_back(
      {"nn.rope",
       {"positions",
        {{"x", "f32[3,2,8]"}, {"positions", "i64[3]", data::values({-5, 0x1p32, 70000})}}}});
  calls.push_back({"tensor.concat",
                   {"ids",
                    {{"a", "i64[2,4]", data::uniform(-0x1p62, 0x1p62)}, {"b", "i64[3,4]"}},
                    {{"axis", "0"}}}});
  return calls;
}

Calls g_idx_calls() {
  const auto gptq = [](const char* name, const std::string& shape) {
    return Case::Input{name, "gptq4/b8/g_idx" + shape, with_stray_groups(3)};
  };
  const Case::Input x = {"x", "f16[2,24]"};
  const Case::Input q = {"q", "f16[1,2,3,24]"};
  return {
      {"quant.dequantize", {"g_idx", {gptq("x", "[2,9,24]")}}},
      {"nn.linear", {"g_idx", {x, gptq("w", "[9,24]")}}},
      {"linalg.matmul", {"g_idx", {{"a", "f16[20,9]"}, gptq("b", "[9,24]")}}},
      {"nn.gated_linear", {"g_idx", {x, gptq("gate", "[9,24]"), gptq("up", "[9,24]")}}},
      {"nn.expert_linear",
       {"g_idx", {x, gptq("w", "[2,9,24]"), {"ids", "i32[2,1]", data::values({1, 0})}}}},
      {"nn.embedding",
       {"g_idx", {gptq("table", "[9,24]"), {"ids", "i32[12]", data::values(edges(9))}}}},
      {"nn.flash_attention", {"g_idx", {q, gptq("k", "[1,1,9,24]"), gptq("v", "[1,1,9,24]")}}},
  };
}

void check_calls(const Device& device) {
  const Registry registry = builtin_ops();
  for (const Calls& calls : {index_calls(), i64_calls(), g_idx_calls()}) {
    for (const auto& [id, definition] : calls)
      testing::check_case(device, registry.find(id), definition);
  }
}

}  // namespace

TEST_CASE("no index from data leads outside a buffer") { check_calls(Device::open("reference")); }

TEST_CASE("nor does one on any other device", "[.full]") { testing::on_each_device(check_calls); }

TEST_CASE("an i64 is padded with every digit of its constant") {
  const Device device = Device::open("reference");
  const OpEntry pad = builtin_ops().find("tensor.pad");
  for (const int64_t value : {INT64_MAX, INT64_MIN + 1, (int64_t{1} << 53) + 1}) {
    const Tensor x = Tensor::upload(device, HostTensor::random({i64, {1}}, 1));
    const OpCall call =
        pad.resolve({{"x", x.type()}}, {{"after", "1"}, {"value", std::to_string(value)}});
    const HostTensor y = CompiledOp(device, pad, call)({{"x", x}})[0].download(device);
    int64_t padded = 0;
    std::memcpy(&padded, y.planes()[0].span().data() + 8, 8);
    CHECK(padded == value);
  }
}
