// The schemes' kernels against the host, more widely than conformance can afford on every device.
#include <array>
#include <cmath>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::check_error;

namespace {

const OpEntry& op_named(const char* id) {
  static const Registry registry = builtin_ops();
  return registry.find(id);
}

OpCall resolve(const char* id, const Named<std::string>& types, const Attributes& attributes) {
  Named<TensorType> parsed;
  for (const auto& [name, type] : types) parsed.emplace(name, parse_type(type));
  return op_named(id).resolve(parsed, attributes);
}

HostTensor checked_run(const Device& device, const char* id, const Named<HostTensor>& inputs,
                       const Attributes& attributes = {}) {
  Named<std::string> types;
  Named<Tensor> tensors;
  for (const auto& [name, host] : inputs) {
    types.emplace(name, to_string(host.type()));
    tensors.emplace(name, Tensor::upload(device, host));
  }
  const OpCall call = resolve(id, types, attributes);
  HostTensor output = CompiledOp(device, op_named(id), call)(tensors)[0].download(device);
  const Comparison result = compare(output, expected_outputs(op_named(id), call, inputs)[0]);
  INFO(id << ": " << result.first_mismatch);
  CHECK(result.passed());
  return output;
}

/// Rows of very different sizes, one of them zeros, with NaN and infinities among them.
HostTensor awkward_values(const std::string& shape) {
  const TensorType type = parse_type("f32" + shape);
  std::vector<double> values = HostTensor::random(type, 3).values();
  constexpr std::array kSizes = {1.0, 0.0, 1e-7, 30.0, 1e7};
  for (size_t i = 0; i < values.size(); ++i)
    values[i] *= kSizes.at(i / type.dim(-1).size % kSizes.size());
  values[1] = NAN;
  values[2] = HUGE_VAL;
  values.back() = -HUGE_VAL;
  return HostTensor::from_values(type, values);
}

/// Every value with every level, while the scales and the stores that fit take turns.
std::vector<std::string> paired_schemes() {
  const std::vector<std::string> scales = {"/f32", "/f16", "/bf16", "/ue8m0", "/ue4m3"};
  const std::vector<std::string> levels = {"/tensor", "/row",  "/col",  "/b8",
                                           "/b3",     "/b2x4", "/b3x1", "/none"};
  std::vector<std::string> names;
  size_t turn = 0;
  for (const std::string value :
       {"q8f", "q8s", "q8a", "q4f", "q4s", "q4a", "q2f", "q2s", "q2a", "e4m3", "e5m2", "e2m1"}) {
    std::vector<std::string> stores = {"/u32:0", "/u32:1", "/u32:2"};
    if (parse_element(value).format()->scheme()->bits == 8) stores.emplace_back("/native");
    if (value == "e2m1")
      stores = {"/u32:0", "/u32:1", "/u32:2", "/packed:0", "/packed:1", "/packed:2"};
    for (size_t level = 0; level < levels.size(); ++level) {
      const bool bare = levels[level] == "/none";
      if (bare && value.ends_with('a')) continue;
      // e2m1 alone has the packed stores, so it takes each store with each level.
      for (size_t extra = 0; extra < (value == "e2m1" ? stores.size() : 1); ++extra) {
        std::string& name = names.emplace_back(value + levels[level]);
        if (!bare) name += scales[(turn + level + extra) % scales.size()];
        name += stores[(turn + turn / 3 + level + extra) % stores.size()];
      }
    }
    ++turn;
  }
  return names;
}

}  // namespace

TEST_CASE("every pairing is written and read as the host does, with whole and short ends") {
  const Device device = Device::open("reference");
  for (const std::string& format : paired_schemes()) {
    for (const char* shape : {"[2,3,16]", "[3,5,19]"}) {
      INFO(format << shape);
      const HostTensor x = checked_run(device, "quant.quantize", {{"x", awkward_values(shape)}},
                                       {{"format", format}});
      checked_run(device, "quant.dequantize", {{"x", x}});
    }
  }
}

TEST_CASE("scales and zeros may each be given") {
  const Device device = Device::open("reference");
  const HostTensor scales = HostTensor::from_values(
      parse_type("f32[2,4]"), std::vector<double>{0.1, 0, 1e-40, -0.3, 1e9, NAN, HUGE_VAL, 0.02});
  const HostTensor zeros = HostTensor::random(parse_type("u8[2,4]"), 1, 0, 20);
  const HostTensor x = awkward_values("[5,13]");
  for (const std::string scale : {"f32", "f16", "bf16", "ue8m0", "ue4m3"}) {
    INFO(scale);
    const Attributes affine = {{"format", "q4a/b3x4/" + scale}};
    checked_run(device, "quant.quantize", {{"x", x}, {"scales", scales}}, affine);
    checked_run(device, "quant.quantize", {{"x", x}, {"zeros", zeros}}, affine);
    checked_run(device, "quant.quantize", {{"x", x}, {"scales", scales}, {"zeros", zeros}}, affine);
    checked_run(device, "quant.quantize", {{"x", x}, {"scales", scales}},
                {{"format", "e5m2/b3x4/" + scale}});
  }
  const auto refused = [](const char* format, const char* type) {
    resolve("quant.quantize", {{"x", "f32[2,8]"}, {"zeros", type}}, {{"format", format}});
  };
  check_error([&] { refused("q4s/row", "u8[2,1]"); }, {"'zeros'", "has none"});
  check_error([&] { refused("q4a/col", "u8[2,1]"); }, {"'zeros' is u8[2,1]", "u8[1,8]"});
}

TEST_CASE("one axis, empty axes and many pieces are quantised as the host does") {
  const Device device = Device::open("reference");
  for (const std::string format : {"q4a", "e4m3/col/native", "q8a/b2x4", "e2m1/row/packed:0"}) {
    for (const std::string shape : {"[7]", "[0,5]", "[3,0]", "[3,3000]"}) {
      INFO(format << shape);
      checked_run(device, "quant.quantize",
                  {{"x", HostTensor::random(parse_type("f16" + shape), 1)}}, {{"format", format}});
    }
  }
}

TEST_CASE("a tensor's parts are views, and assembling them copies nothing") {
  const Device device = Device::open("reference");
  const HostTensor host = HostTensor::random(parse_type("q4a/b8/f16[3,21]"), 1);
  const Tensor whole = Tensor::upload(device, host);
  const Named<Tensor> parts = {
      {"codes", whole.values()}, {"scales", whole.scales()}, {"zeros", whole.zeros()}};
  const OpCall call = resolve("quant.assemble",
                              {{"codes", "u32[3,3]"}, {"scales", "f16[3,3]"}, {"zeros", "u8[3,3]"}},
                              {{"format", "q4a/b8/f16"}, {"length", "21"}});
  const BoundOp bound = CompiledOp(device, op_named("quant.assemble"), call).bind(parts);
  CHECK(bound.commands.size() == 0);
  CHECK(bound.outputs[0].download(device).values() == host.values());

  device.write(whole.scales().planes()[0].buffer, std::vector<std::byte>(18));
  CHECK(bound.outputs[0].download(device).values() == std::vector<double>(63));

  check_error([&] { whole.values().scales(); }, {"u32[3,3]", "scales"});
  check_error([&] { Tensor::assemble(host.type(), {whole.values(), whole.scales()}); },
              {"3 planes, not 2"});
  check_error([&] { Tensor::assemble(host.type(), {whole}); }, {"parts of its own"});
}

TEST_CASE("assembling infers the longest shape, and names a part that does not fit") {
  const auto assembled = [](const char* format, const Named<std::string>& parts) {
    return to_string(resolve("quant.assemble", parts, {{"format", format}}).outputs[0]);
  };
  CHECK(assembled("q4s/row", {{"codes", "u32[3,2]"}, {"scales", "f32[3,1]"}}) == "q4s/row[3,16]");
  CHECK(assembled("q4s/col", {{"codes", "u32[3,2]"}, {"scales", "f32[1,13]"}}) == "q4s/col[3,13]");
  CHECK(assembled("q8s/none/u32:1", {{"codes", "u32[3,k]"}}) == "q8s/none/u32:1[12,k]");
  CHECK(assembled("q8s/none/native", {{"codes", "i8[3,k]"}}) == "q8s/none/native[3,k]");
  CHECK(assembled("e2m1/b16/ue4m3/packed:0",
                  {{"codes", "u8[2,16]"}, {"scales", "e4m3/none/native[2,2]"}}) ==
        "e2m1/b16/ue4m3/packed:0[2,32]");
  check_error([&] { assembled("q4s/b4", {{"codes", "u32[3,2]"}, {"scales", "f32[3,2]"}}); },
              {"'scales' is f32[3,2]", "f32[3,4]"});
  check_error([&] { assembled("q8s/none/native", {{"codes", "u8[3]"}}); }, {"'codes'", "i8"});
  check_error([&] { assembled("q4a", {{"codes", "u32[3]"}, {"scales", "f32[1]"}}); },
              {"needs 'zeros'"});
  check_error([&] { assembled("e4m3/none", {{"codes", "u32[3]"}, {"scales", "f32[1]"}}); },
              {"'scales'", "has none"});
  check_error([&] { assembled("q4_0", {{"codes", "u8[20]"}}); }, {"'codes' is u8[20]", "u8[18]"});
  check_error([&] { assembled("f16", {{"codes", "u32[3]"}}); }, {"quantised format"});
}

TEST_CASE("an axis that shares its scales can be sliced") {
  const Device device = Device::open("reference");
  const HostTensor host = HostTensor::random(parse_type("q8a/col/native[4,6]"), 1);
  const std::vector<double> all = host.values();
  CHECK(Tensor::upload(device, host).slice(0, 1, 3).download(device).values() ==
        std::vector(all.begin() + 6, all.begin() + 18));
  check_error([&] { Tensor::allocate(device, parse_type("q8s/b2x2/native[4,6]")).slice(0, 1, 3); },
              {"cannot be sliced"});
}
