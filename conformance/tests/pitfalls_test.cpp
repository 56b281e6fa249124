// Known pitfalls that no registered case can state.
#include <cmath>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/ops/parts.hpp"
#include "testing/support.hpp"

using namespace heddle;

TEST_CASE("the ue8m0 scale byte 0 is 2^-127, or is flushed") {
  const OpEntry op = builtin_ops().find("quant.dequantize");
  const TensorType type = parse_type("e2m1/b1/ue8m0[1]");
  const HostTensor one = data::hex({"02000000", "00"})(type, 0);
  CHECK(one.values().at(0) == 0x1p-127);
  testing::on_each_device([&](const Device& device) {
    const CompiledOp compiled(device, op, op.resolve({{"x", type}}, {}));
    const double value =
        compiled({{"x", Tensor::upload(device, one)}})[0].download(device).values().at(0);
    CHECK((value == 0x1p-127 || (value == 0 && !device.info().id.starts_with("reference"))));
  });
}

TEST_CASE("a mask that is off by one in the kernel and in its check fails a golden vector") {
  OpEntry op = builtin_ops().find("nn.flash_attention");
  op.build = [](const BuildContext& context) {
    return flash_attention(context, [](Builder&) -> ScoreHook {
      return [](Expr score, const ScoreSite& at) {
        return select(bitcast(i32, at.key) < at.position, score, -HUGE_VAL);
      };
    });
  };
  // The kernel itself, on the reference device, now stands in for the host reference.
  op.reference = nullptr;
  Registry registry;
  registry.add(op);
  testing::on_each_device([&](const Device& device) {
    const ConformanceReport report =
        run_conformance(registry, {device}, {.cases = "causal top_left", .sample = 0});
    CHECK(report.results.at(0).status == CaseResult::Status::failed);
    CHECK(testing::occurrences(report.results.at(0).message, "golden vector") == 1);
  });
}
