// Each op with each of its dimensions 0 in turn, as a constant and as a name.
#include <algorithm>
#include <set>

#include "check_case.hpp"
#include "heddle/ops/ops.hpp"

using namespace heddle;

namespace {

/// Each capital in a type is a dimension.
struct Signature {
  std::string op;
  std::vector<Case::Input> inputs;
  Attributes attributes = {};
  std::string refused = {};  ///< The dimensions that the op does not let be 0.
  std::string sums = {};     ///< Those that leave an empty sum, and so outputs of zeros.
  std::string fixed = {};    ///< Those that cannot be names.
};

int64_t usual_size(char dimension) {
  return dimension == 'K' || dimension == 'D' ? 32 : dimension == 'N' ? 8 : 2;
}

void add_attention(std::vector<Signature>& all) {
  for (const char* id : {"nn.attention", "nn.flash_attention"}) {
    all.push_back(
        {id, {{"q", "f16[B,H,S,D]"}, {"k", "f16[B,G,T,D]"}, {"v", "f16[B,G,T,E]"}}, {}, "G", "T"});
    all.push_back({id,
                   {{"q", "f32[B,2,S,32]"},
                    {"k", "q8_0[B,1,T,32]"},
                    {"v", "q8s/row[B,1,T,E]"},
                    {"mask", "bool[S,T]"},
                    {"kv_len", "i32[B]"},
                    {"sinks", "f32[2]"}},
                   {{"causal", "bottom_right"}},
                   "",
                   "T"});
  }
  all.push_back({"nn.multi_head_attention",
                 {{"q", "f32[B,S,8]"}, {"k", "f32[B,T,8]"}, {"v", "f32[B,T,6]"}},
                 {{"heads", "2"}},
                 "",
                 "T"});
  all.push_back({"nn.paged_attention",
                 {{"q", "f16[S,H,D]"},
                  {"k", "f16[P,T,G,D]"},
                  {"v", "f16[P,T,G,E]"},
                  {"page_table", "i32[1,W]", data::uniform(0, 1)},
                  {"kv_len", "i32[1]", data::values({3})},
                  {"q_start", "i32[2]", data::values({0, 2})}},
                 {},
                 "G",
                 "PTW"});
}

void add_products(std::vector<Signature>& all) {
  for (const std::string w : {"f16", "q4_0", "q4a/b16/f16", "gptq4/b16/g_idx", "awq/b16"})
    all.push_back({"nn.linear", {{"x", "f16[M,K]"}, {"w", w + "[N,K]"}}, {}, "", "K"});
  all.insert(
      all.end(),
      {
          {"linalg.matmul", {{"a", "f32[B,M,K]"}, {"b", "f32[B,K,N]"}}, {}, "", "K"},
          {"linalg.matmul",
           {{"a", "i8[M,K]"}, {"b", "u8[N,K]"}},
           {{"transpose_b", "true"}},
           "",
           "K"},
          {"nn.linear",
           {{"x", "q8s/row[M,K]"},
            {"w", "q8s/row[N,K]"},
            {"bias", "f32[N]"},
            {"residual", "f32[M,N]"}}},
          {"nn.linear_pair",
           {{"x", "f32[M,K]"}, {"w", "f32[N,K]"}, {"w2", "q8_0[P,K]"}},
           {},
           "",
           "K"},
          {"nn.linear_triple",
           {{"x", "f32[M,K]"}, {"w", "f32[N,K]"}, {"w2", "f16[P,K]"}, {"w3", "f16[Q,K]"}},
           {},
           "",
           "K"},
          {"nn.gated_linear",
           {{"x", "f32[M,K]"}, {"gate", "f32[N,K]"}, {"up", "q4_0[N,K]"}},
           {},
           "",
           "K"},
          {"nn.expert_linear",
           {{"x", "f32[M,K]"}, {"w", "f32[E,N,K]"}, {"ids", "i32[M,S]", data::uniform(-1, 2)}},
           {},
           "",
           "KE"},
          {"nn.conv1d",
           {{"x", "f32[B,C,L]"}, {"w", "f32[O,C,R]"}},
           {{"pad", "1"}},
           "LR",
           "C",
           "OCR"},
          {"nn.conv2d",
           {{"x", "f32[B,C,H,W]"}, {"w", "f32[O,C,2,2]"}, {"bias", "f32[O]"}},
           {{"pad", "1"}},
           "HW",
           "",
           "OC"},
      });
}

void add_indexing(std::vector<Signature>& all) {
  const Case::Input x = {"x", "f32[M,K]"};
  const Case::Input indices = {"indices", "i32[P,K]", data::uniform(-2, 2)};
  all.insert(all.end(), {
                            {"tensor.gather", {x, indices}, {}, "", "M"},
                            {"tensor.gather_elements", {x, indices}, {}, "", "M"},
                            {"tensor.scatter_elements", {x, indices, {"updates", "f32[P,K]"}}},
                            {"tensor.scatter_reduce", {x, indices, {"updates", "f32[P,K]"}}},
                            {"tensor.stack", {{"a", "q8_0[M,K]"}, {"b", "q8_0[M,K]"}}},
                            {"tensor.pad", {x}, {{"before", "1x2"}}, "", "MK"},
                            {"tensor.broadcast", {x}, {{"shape", "3x1x1"}}},
                            {"tensor.arange", {{"start", "i32[]"}}, {{"length", "0"}}},
                        });
}

void add_serving(std::vector<Signature>& all) {
  const Case::Input slots = {"slots", "i32[1]", data::values({1})};
  const Case::Input starts = {"q_start", "i32[2]", data::values({0, 2})};
  all.insert(all.end(),
             {
                 {"nn.sample",
                  {{"logits", "f32[M,V]"}, {"u", "f32[M]", data::uniform(0, 1)}},
                  {{"top_p", "0.9"}},
                  "V"},
                 {"nn.router", {{"x", "f32[M,K]"}, {"w", "f32[4,K]"}}, {{"k", "2"}}},
                 {"nn.experts",
                  {{"x", "f32[M,K]"},
                   {"weights", "f32[M,S]"},
                   {"ids", "i32[M,S]", data::uniform(-1, 2)},
                   {"gate", "f32[E,N,K]"},
                   {"up", "f32[E,N,K]"},
                   {"down", "f32[E,K,N]"}},
                  {},
                  "",
                  "SEN"},
                 {"nn.causal_conv1d",
                  {{"x", "f32[M,C]"}, {"w", "f32[C,4]"}, {"state", "f32[S,C,3]"}, slots, starts}},
                 {"nn.gated_delta_rule",
                  {{"q", "f32[M,1,8]"},
                   {"k", "f32[M,1,8]"},
                   {"v", "f32[M,G,V]"},
                   {"g", "f32[M,G]"},
                   {"beta", "f32[M,G]"},
                   {"state", "f32[S,G,8,V]"},
                   slots,
                   starts}},
                 {"nn.selective_scan",
                  {{"x", "f32[M,H,P]"},
                   {"dt", "f32[M,H]"},
                   {"a", "f32[H]"},
                   {"b", "f32[M,1,8]"},
                   {"c", "f32[M,1,8]"},
                   {"state", "f32[S,H,P,8]"},
                   slots,
                   starts}},
             });
}

std::vector<Signature> signatures() {
  const Case::Input x = {"x", "f32[M,K]"};
  std::vector<Signature> all = {
      {"quant.int8_pack", {{"input", "u32[M]"}}},
      {"quant.int8_unpack", {{"packed", "u32[M]"}, {"scales", "f32[M]"}}, {{"cols", "1"}}},
      {"quant.assemble", {{"codes", "u32[M,N]"}, {"scales", "f32[M,1]"}}, {{"format", "q4s/row"}}},
      {"nn.cache_write",
       {{"cache", "f16[P,T,G,D]"}, {"x", "f32[M,G,D]"}, {"slots", "i32[M]", data::uniform(-1, 3)}}},
      {"nn.cache_write",
       {{"cache", "q8_0[P,T,G,D]"},
        {"x", "f32[M,G,D]"},
        {"slots", "i32[M]", data::uniform(-1, 3)}}},
      {"nn.softmax", {x}},
      {"nn.softmax", {x}, {{"axis", "0"}}},
      {"nn.rms_norm", {x, {"weight", "f32[K]"}}},
      {"nn.layer_norm", {x, {"weight", "f32[K]"}, {"bias", "f32[K]"}}},
      {"nn.rope", {{"x", "f32[M,H,4]"}, {"positions", "i32[M]"}}},
      {"nn.rope", {{"x", "f32[2,1,4]"}, {"positions", "i32[2]"}, {"freqs", "f32[R]"}}, {}, "R"},
      {"nn.embedding",
       {{"table", "q8_0[V,K]"}, {"ids", "i32[M]", data::uniform(-1, 2)}},
       {},
       "",
       "V"},
      {"math.where", {{"cond", "bool[M,1]"}, {"a", "f32[M,K]"}, {"b", "f32[K]"}}},
      {"math.logical_not", {{"x", "bool[M,K]"}}},
      {"math.argmax", {x}, {}, "K"},
      {"nn.max_pool2d", {{"x", "f32[B,C,H,W]"}}, {{"kernel", "2"}}, "HW"},
      {"nn.avg_pool2d", {{"x", "f32[B,C,H,W]"}}, {{"kernel", "2"}}, "HW"},
      {"nn.group_norm", {{"x", "f32[B,4,L]"}}, {{"groups", "2"}}},
      {"math.cast", {x}, {{"dtype", "i8"}}},
      {"math.sum", {x}, {}, "", "K"},
      {"math.sum", {x}, {{"axis", "0"}}, "", "M"},
      {"math.mean", {x}},
      {"math.amax", {x}, {}, "", "K"},
      {"math.top_k", {x}, {{"k", "1"}}, "K"},
      {"tensor.reshape", {x}, {{"shape", "-1"}}},
      {"tensor.transpose", {x}},
      {"tensor.slice", {x}, {{"start", "1"}}},
      {"tensor.concat", {{"a", "f32[M,K]"}, {"b", "f32[P,K]"}}},
  };
  for (const std::string format :
       {"q4_0", "q8s", "q4a/row", "e4m3/col/native", "q4s/b16/f16", "mlc_q3"}) {
    all.push_back({"quant.quantize", {x}, {{"format", format}}});
    all.push_back({"quant.dequantize", {{"x", format + "[M,K]"}}});
  }
  for (const std::string name :
       {"add", "sub", "mul", "div", "min", "max", "pow", "fmod", "atan2", "equal", "not_equal",
        "less", "less_equal", "greater", "greater_equal"})
    all.push_back({"math." + name, {{"a", "f32[M,1]"}, {"b", "f32[K]"}}});
  for (const std::string name :
       {"exp",    "sqrt",   "tanh", "sigmoid",  "relu",       "gelu",      "gelu_tanh", "silu",
        "neg",    "abs",    "sign", "floor",    "ceil",       "round",     "log",       "rsqrt",
        "sin",    "cos",    "erf",  "softplus", "clamp",      "logsumexp", "cumsum",    "cumprod",
        "cummin", "cummax", "prod", "sort",     "reduce_max", "reduce_min"})
    all.push_back({"math." + name, {x}});
  for (const std::string name :
       {"bitwise_and", "bitwise_or", "bitwise_xor", "shift_left", "shift_right"})
    all.push_back({"math." + name, {{"a", "i32[M,1]"}, {"b", "i32[K]"}}});
  for (const char* id : {"math.logical_and", "math.logical_or"})
    all.push_back({id, {{"a", "bool[M,1]"}, {"b", "bool[K]"}}});
  add_indexing(all);
  add_serving(all);
  add_products(all);
  add_attention(all);
  return all;
}

std::set<char> dimensions_of(const Signature& signature) {
  std::set<char> all;
  for (const Case::Input& input : signature.inputs) {
    for (const char letter : input.type) {
      if (letter >= 'A' && letter <= 'Z') all.insert(letter);
    }
  }
  return all;
}

/// With the dimension's value in `sizes` if `size` is a name.
Case case_with(const Signature& signature, char empty, const std::string& size) {
  Case definition = {"", signature.inputs, signature.attributes, {}, {{size, 0}}};
  for (Case::Input& input : definition.inputs) {
    std::string type;
    for (const char letter : input.type) {
      const bool is_dimension = letter >= 'A' && letter <= 'Z';
      type += letter == empty ? size
              : is_dimension  ? std::to_string(usual_size(letter))
                              : std::string(1, letter);
    }
    input.type = type;
    definition.name += type + ' ';
  }
  return definition;
}

BoundOp bind(const Device& device, const OpEntry& op, const Case& definition) {
  Named<TensorType> types;
  for (const Case::Input& input : definition.inputs)
    types.emplace(input.name, parse_type(input.type));
  const OpCall call = op.resolve(types, definition.attributes);
  Named<Tensor> inputs;
  for (const auto& [name, type, data] : definition.inputs)
    inputs.emplace(name, Tensor::upload(device, make_input(name, call.input(name), data,
                                                           definition.sizes, 0)));
  return CompiledOp(device, op, call).bind(inputs);
}

void check_empty(const Device& device, const OpEntry& op, const Signature& signature, char empty,
                 const std::string& size) {
  Case definition = case_with(signature, empty, size);
  INFO(op.id << " of " << definition.name << "with " << empty << " empty");
  if (signature.refused.find(empty) != std::string::npos)
    return testing::check_error([&] { bind(device, op, definition); }, {op.id});
  const BoundOp bound = bind(device, op, definition);
  const auto holds_nothing = [](const Tensor& output) {
    return std::ranges::all_of(output.planes(),
                               [](const auto& plane) { return plane.view.count() == 0; });
  };
  if (std::ranges::all_of(bound.outputs, holds_nothing)) CHECK(bound.commands.size() == 0);
  if (signature.sums.find(empty) != std::string::npos)
    definition.golden.assign(op.outputs.size(), data::by_index([](int64_t) { return 0; }));
  testing::check_case(device, op, definition);
}

void check_every_op(const Device& device) {
  const Registry registry = builtin_ops();
  std::set<std::string> covered;
  for (const Signature& signature : signatures()) {
    covered.insert(signature.op);
    for (const char empty : dimensions_of(signature)) {
      const OpEntry& op = registry.find(signature.op);
      check_empty(device, op, signature, empty, "0");
      if (signature.fixed.find(empty) == std::string::npos)
        check_empty(device, op, signature, empty, "z");
    }
  }
  CHECK(covered.size() == registry.ops().size());
}

}  // namespace

TEST_CASE("an empty sum is 0 and an empty output launches nothing, in every op") {
  check_every_op(Device::open("reference"));
}

TEST_CASE("every op takes empty tensors on every device", "[.full]") {
  testing::on_each_device(check_every_op);
}

// lavapipe goes once through a loop of no rounds, and makes the loads that all lanes share.
TEST_CASE("with no groups, stale memory read as g_idx leads nowhere") {
  const OpEntry op = builtin_ops().find("nn.linear");
  const Signature signature = {op.id, {{"x", "f16[2,K]"}, {"w", "gptq4/b16/g_idx[8,K]"}}};
  testing::on_each_device([&](const Device& device) {
    std::vector stale(1 << 16, std::byte{0x5a});
    device.read(device.upload(stale), stale);
    const BoundOp bound = bind(device, op, case_with(signature, 'K', "z"));
    device.submit(bound.commands).wait();
    CHECK(bound.outputs[0].download(device).values() == std::vector(16, 0.0));
  });
}
