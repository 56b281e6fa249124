// The pass `quantize` on devices, against a model of the formats' rules that shares no code with
// it.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "graphs.hpp"
#include "heddle/conformance/conformance.hpp"
#include "heddle/graph/calibration.hpp"
#include "heddle/ir/detail/fail.hpp"

using namespace heddle;

namespace {

using Values = std::vector<double>;

/// Integer codes have no mantissa bits of their own.
struct CodeKind {
  float largest;
  int mantissa_bits = 0;
  int least_exponent = 0;

  double nearest(float ratio) const {
    const double size = std::min(std::abs(ratio), largest);
    const int exponent = size == 0 ? least_exponent : std::max(std::ilogb(size), least_exponent);
    const double step = mantissa_bits == 0 ? 1 : std::exp2(exponent - mantissa_bits);
    return std::copysign(std::nearbyint(size / step) * step, ratio);
  }
};

struct TargetRule {
  const char* name;
  CodeKind activations, weights;
  int64_t block = 0;  ///< Of weights. 0 is the whole row.
};

constexpr CodeKind kE4m3{448, 3, -6}, kE5m2{57344, 2, -14};
constexpr std::array<TargetRule, 4> kTargets = {{{"int8", {127}, {127}},
                                                 {"int4", {127}, {7}, 32},
                                                 {"fp8e4m3", kE4m3, kE4m3},
                                                 {"fp8e5m2", kE5m2, kE5m2}}};

/// Values in one group share a scale, which comes from the amax of that group of `seen`.
Values round_trip(const Values& values, const Values& seen, const CodeKind& kind,
                  const std::function<int64_t(int64_t)>& group_of) {
  std::map<int64_t, float> amax;
  for (size_t i = 0; i < seen.size(); ++i)
    amax[group_of(int64_t(i))] = std::max(amax[group_of(int64_t(i))], std::abs(float(seen[i])));
  Values decoded;
  for (size_t i = 0; i < values.size(); ++i) {
    const float scale = amax[group_of(int64_t(i))] / kind.largest;
    decoded.push_back(float(kind.nearest(float(values[i]) / scale)) * scale);
  }
  return decoded;
}

struct Layer {
  std::string op;
  Named<std::string> types;
  Attributes attributes = {};
};

const std::vector<Layer>& layers() {
  static const Named<std::string> heads = {
      {"q", "f32[1,2,3,8]"}, {"k", "f32[1,1,5,8]"}, {"v", "f32[1,1,5,8]"}};
  static const std::vector<Layer> all = {
      {"linalg.matmul", {{"a", "f32[3,40]"}, {"b", "f32[40,5]"}}},
      {"linalg.matmul", {{"a", "f32[3,40]"}, {"b", "f32[5,40]"}}, {{"transpose_b", "true"}}},
      {"nn.linear", {{"x", "f32[3,40]"}, {"w", "f32[5,40]"}, {"bias", "f32[5]"}}},
      {"nn.conv1d", {{"x", "f32[1,20,4]"}, {"w", "f32[5,20,2]"}}, {{"pad", "1"}}},
      {"nn.conv2d", {{"x", "f32[1,10,2,2]"}, {"w", "f32[5,10,2,2]"}}, {{"pad", "1x0"}}},
      {"nn.attention", heads, {{"causal", "bottom_right"}}},
      {"nn.flash_attention", heads, {{"scale", "2"}}},
      {"nn.multi_head_attention",
       {{"q", "f32[1,3,16]"}, {"k", "f32[1,5,8]"}, {"v", "f32[1,5,8]"}},
       {{"heads", "2"}, {"kv_heads", "1"}}},
  };
  return all;
}

bool is_weight(const std::string& operand) { return operand == "w" || operand == "b"; }

/// What the op should see of an operand. `sample` is what calibration saw of it.
Values model(const Layer& layer, const TargetRule& target, bool is_static,
             const std::string& operand, const HostTensor& tensor, const HostTensor& sample) {
  Values values = tensor.values();
  const TensorType& type = tensor.type();
  if (operand == "bias") return values;
  if (!is_weight(operand)) {
    const bool by_tensor = is_static || layer.op.starts_with("nn.conv");
    return round_trip(values, is_static ? sample.values() : values, target.activations,
                      [&](int64_t i) { return by_tensor ? 0 : i / type.dim(-1).size; });
  }
  const bool down = operand == "b" && !layer.attributes.has("transpose_b");
  const int64_t width = type.count() / type.dim(0).size;
  return round_trip(values, values, target.weights, [&](int64_t i) {
    const int64_t depth = down ? i / width : i % width;
    return (down ? i % width : i / width) * 100 + (target.block == 0 ? 0 : depth / target.block);
  });
}

void check_layer(const Device& device, const Layer& layer, const TargetRule& target,
                 bool is_static) {
  const Registry& registry = testing::ops();
  std::string pass = fmt::format("quantize:target={}", target.name);
  INFO(layer.op << ", " << pass << (is_static ? ", static" : ", dynamic"));
  Graph graph{"layer", {}, {{{"y"}, layer.op, {}, layer.attributes}}, {"y"}};
  Constants constants(device);
  Named<Tensor> inputs;
  Named<Tensor> samples;
  Named<TensorType> types;
  Named<HostTensor> modelled;
  for (const auto& [name, text] : layer.types) {
    const TensorType& type = types[name] = parse_type(text);
    // The sample is narrower, so static scales differ from dynamic ones, and some values saturate.
    const HostTensor tensor = HostTensor::random(type, name[0], -2, 2);
    const HostTensor sample = HostTensor::random(type, 1 + name[0], -1.7, 1.5);
    modelled.emplace(
        name, HostTensor::from_values(type, model(layer, target, is_static, name, tensor, sample)));
    graph.inputs.push_back(
        {name, type, is_weight(name) ? Graph::Kind::constant : Graph::Kind::input});
    graph.nodes[0].operands[name].value = name;
    if (is_weight(name)) {
      constants.add(name, tensor);
    } else {
      inputs.emplace(name, Tensor::upload(device, tensor));
      samples.emplace(name, Tensor::upload(device, sample));
    }
  }
  const testing::TemporaryFolder folder;
  if (is_static) {
    const std::filesystem::path file = folder.path() / "ranges.json";
    add_calibration(file, calibrate(device, constants, registry, graph, {samples}));
    pass += ",mode=static,calibration=" + file.string();
  }
  const CompiledGraph compiled(constants, registry, graph, {.passes = {pass, "default"}});
  const OpEntry& op = registry.find(layer.op);
  const Comparison result =
      compare(compiled(inputs).at("y").download(device),
              expected_outputs(op, op.resolve(types, layer.attributes), modelled)[0]);
  INFO(result.first_mismatch);
  CHECK(result.passed());
  CHECK(result.indistinct == 0);
}

/// `wanted` is given the indices of a layer, a target and a mode.
void check_layers(const std::string& id,
                  const std::function<bool(size_t, size_t, size_t)>& wanted) {
  INFO("on " << id);
  const std::optional<Device> device = testing::try_open(id);
  for (size_t layer = 0; device && layer < layers().size(); ++layer) {
    for (size_t run = 0; run < 2 * kTargets.size(); ++run) {
      if (wanted(layer, run / 2, run % 2))
        check_layer(*device, layers()[layer], kTargets.at(run / 2), run % 2 == 1);
    }
  }
}

bool everything(size_t, size_t, size_t) { return true; }

}  // namespace

TEST_CASE("each target and mode quantises each op as the model does") {
  check_layers("reference", everything);
}

TEST_CASE("so does each pair of an op, a target, a mode and a driver") {
  // A layer's four targets take the four pairings of mode and driver, from a different start.
  const std::array<size_t, 8> starts = {2, 0, 3, 1, 1, 3, 0, 2};
  const std::array<std::string, 2> drivers = {"vulkan", "cuda-sim"};
  for (size_t driver = 0; driver < drivers.size(); ++driver) {
    check_layers(drivers.at(driver), [&](size_t layer, size_t target, size_t mode) {
      return (starts.at(layer) + target) % 4 == 2 * driver + mode;
    });
  }
}

TEST_CASE("so does every combination of them", "[.full]") {
  for (const char* id : {"vulkan", "cuda-sim"}) check_layers(id, everything);
}

TEST_CASE("quantised weights take the memory that their bits say") {
  const Device device = Device::open("reference");
  const std::string text = R"(graph g(x: f32[2,64], w: const f32[64,16]) -> (y) {
    t = tensor.transpose(w, order=1x0)
    y = nn.linear(x, t)
  })";
  const auto bytes = [&](const std::vector<std::string>& passes) {
    return testing::GraphRun(device, text, passes).constant_bytes;
  };
  CHECK(bytes({"default"}) == 16 * 64 * 4);
  for (const std::string target : {"int8", "fp8e4m3", "fp8e5m2"})
    CHECK(bytes({"quantize:target=" + target, "default"}) == 16 * (64 + 4));
  CHECK(bytes({"quantize:target=int4", "default"}) == 16 * (32 + 2 * 4));
  CHECK(bytes({"quantize:format=q4_0"}) == 16 * 2 * 18);
}

TEST_CASE("constant weights take a format that only the host can write") {
  const Device device = Device::open("reference");
  const auto with = [](const char* element) {
    return fmt::format(
        "graph g(x: f32[2,256], w: const {}[3,256]) -> (y) {{\n"
        "y = nn.linear(x, w)\n}}",
        element);
  };
  const testing::GraphRun run(device, with("f32"),
                              {"quantize:format=q4_k,weights_only", "default"});
  Named<HostTensor> converted = run.inputs;
  converted.at("w") = converted.at("w").convert(parse_element("q4_k"));
  CHECK(run.constant_bytes == 3 * 144);
  CHECK(run.outputs == testing::GraphRun(device, with("q4_k"), {"default"}, converted).outputs);
}
