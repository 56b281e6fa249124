// Composes two built-in ops into a new one that is a single dispatch, and proves it on each device.
#include <cmath>
#include <iostream>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"

using namespace heddle;

namespace {

OpEntry round_trip_op(const Registry& registry) {
  const OpEntry& pack = registry.find("quant.int8_pack");
  const OpEntry& unpack = registry.find("quant.int8_unpack");
  OpEntry op;
  op.id = "example.int8_round_trip";
  op.category = "example";
  op.summary = "Keeps each value's low byte, and scales it";
  op.inputs = {{"raw", "u32[n]"}, {"row_scales", "f32[ceil(n/cols)]"}};
  op.outputs = {"restored"};
  op.attributes = {{"cols", "how many values share a scale"}};

  op.infer = [pack, unpack](const OpCall& call) {
    const TensorType packed = pack.resolve({{"input", call.input("raw")}}, {}).outputs[0];
    return unpack
        .resolve({{"packed", packed}, {"scales", call.input("row_scales")}},
                 {{"cols", call.attributes.text("cols")}})
        .outputs;
  };

  // Sources compose in registers, so nothing is stored between the two.
  op.value = [pack, unpack](const Named<Source>& inputs, const Attributes& attributes) {
    const Source packed = pack.apply({{"input", inputs.at("raw")}});
    return unpack.apply({{"packed", packed}, {"scales", inputs.at("row_scales")}},
                        {{"cols", attributes.text("cols")}});
  };

  op.reference = [](const OpCall& call, const Named<HostTensor>& inputs) {
    const std::vector<double> raw = inputs.at("raw").values();
    const std::vector<double> scales = inputs.at("row_scales").values();
    Expected restored;
    for (size_t i = 0; i < raw.size(); ++i)
      restored.values.push_back(Estimate(std::fmod(raw[i], 256)) *
                                scales[i / call.attributes.integer("cols")]);
    return std::vector{restored};
  };

  op.cases = [] {
    return std::vector<Case>{
        {.name = "golden",
         .inputs = {{"raw", "u32[4]", data::values({255, 256, 257, 40})},
                    {"row_scales", "f32[2]", data::values({0.5, 2})}},
         .attributes = {{"cols", "2"}},
         .golden = {data::values({127.5, 0, 2, 80})}},
        {.name = "any length",
         .inputs = {{"raw", "u32[n]", data::uniform(0, 100000)}, {"row_scales", "f32[rows]"}},
         .attributes = {{"cols", "7"}},
         .sizes = {{"n", 1000}, {"rows", 143}}},
    };
  };
  return op;
}

}  // namespace

int main() try {
  Registry registry = builtin_ops();
  registry.add(round_trip_op(registry));
  const OpEntry& op = registry.find("example.int8_round_trip");

  const Device device = Device::open();
  const Named<Tensor> inputs = {
      {"raw", Tensor::upload(device, HostTensor::random(parse_type("u32[4096]"), 1))},
      {"row_scales", Tensor::upload(device, HostTensor::random(parse_type("f32[64]"), 2))}};
  const OpCall call =
      op.resolve({{"raw", inputs.at("raw").type()}, {"row_scales", inputs.at("row_scales").type()}},
                 {{"cols", "64"}});
  const BoundOp bound = CompiledOp(device, op, call).bind(inputs);
  std::cout << bound.commands.size() << " dispatch, " << bound.peak_bytes << " bytes of scratch\n";

  const ConformanceReport report =
      run_conformance(registry, {device, Device::open("reference")}, {.ops = op.id});
  for (const CaseResult& result : report.results) {
    std::cout << result.name << " on " << result.device << ": "
              << (result.status == CaseResult::Status::passed ? "passed" : result.message) << '\n';
  }
  return bound.commands.size() == 1 &&
                 report.count(CaseResult::Status::passed) == report.results.size()
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
