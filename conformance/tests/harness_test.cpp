// The harness must fail each way in which a kernel can be wrong.
#include <cmath>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/ops/parts.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::occurrences;
using enum CaseResult::Status;

namespace {

using Body = std::function<void(Builder& b, Memory x, Memory y, Expr i)>;

/// An op that should give y = 2x for ten values, the last of them NaN.
Registry doubling(const Body& body) {
  Registry registry;
  registry.add({
      .id = "test.double",
      .inputs = {{"x"}},
      .infer = [](const OpCall& call) { return std::vector{call.input("x")}; },
      .build =
          [body](const BuildContext& context) {
            Builder b("double");
            const Memory x = context.planes(b, "x", Access::read)[0].memory;
            const Memory y = context.planes(b, "y", Access::write)[0].memory;
            b.for_each(10, [&](Expr i) { body(b, x, y, i); });
            return std::vector{b.finish()};
          },
      .reference =
          [](const OpCall&, const Named<HostTensor>& inputs) {
            Expected y;
            for (const double value : inputs.at("x").values())
              y.values.push_back(Estimate(value) * 2);
            return std::vector{y};
          },
      .cases =
          [] {
            return std::vector<Case>{
                {"it's <ten>",
                 {{"x", "f32[2,5]", data::values({1, 2, 3, 4, 5, 6, 7, 8, 9, NAN})}}}};
          },
  });
  return registry;
}

void check_fails(const Body& body, const std::string& message) {
  testing::on_each_device([&](const Device& device) {
    const CaseResult result = run_conformance(doubling(body), {device}).results.at(0);
    INFO(result.message);
    CHECK(result.status == failed);
    CHECK(occurrences(result.message, message) == 1);
  });
}

void right(Builder&, Memory x, Memory y, Expr i) { y.store(i, x.load(i) * 2); }

}  // namespace

TEST_CASE("a right kernel passes") {
  testing::on_each_device([](const Device& device) {
    CHECK(run_conformance(doubling(right), {device}).count(passed) == 1);
  });
}

TEST_CASE("a wrong value, NaN, or no value at all fails") {
  check_fails([](Builder&, Memory x, Memory y,
                 Expr i) { y.store(i, x.load(i) * select(i == 7, 2.000002F, 2.0F)); },
              "reference at index [1,2]: expected 16 ± 1.9e-06, actual 16.0000153");
  check_fails([](Builder&, Memory, Memory y, Expr i) { y.store(i, NAN); }, "in 9 places");
  check_fails([](Builder&, Memory, Memory, Expr) {}, "actual -nan");
  // The first poison is NaN, as the last value should be.
  check_fails(
      [](Builder& b, Memory x, Memory y, Expr i) { b.if_(i < 9, [&] { right(b, x, y, i); }); },
      "index [1,4]: expected nan");
}

TEST_CASE("a write past either end of the output fails") {
  const Registry registry = doubling([](Builder& b, Memory x, Memory y, Expr i) {
    right(b, x, y, i);
    b.if_(i == 0, [&] { y.store(10, 0); });
  });
  testing::on_each_device([&](const Device& device) {
    if (!device.target().device_addresses && device.info().id.starts_with("vulkan"))
      return testing::skip("a write past a descriptor's range is undefined");
    const CaseResult result = run_conformance(registry, {device}).results.at(0);
    CHECK(result.status == failed);
    CHECK(occurrences(result.message, "out of bounds") +
              occurrences(result.message, "wrote outside 'y', at byte 40") ==
          1);
  });
}

TEST_CASE("a write between the rows of a strided output fails") {
  Registry registry;
  OpEntry op =
      doubling([](Builder&, Memory, Memory y, Expr i) { y.store(i, 0); }).find("test.double");
  op.cases = [] {
    return std::vector<Case>{{.name = "strided", .inputs = {{"x", "f32[2,5]"}}, .strided = true}};
  };
  registry.add(op);
  CHECK(occurrences(run_conformance(registry, {Device::open("reference")}).results.at(0).message,
                    "wrote outside 'y', at byte 20") == 1);
}

TEST_CASE("a mask that is off by one fails, because the reference shares no code with the kernel") {
  Registry registry = builtin_ops();
  OpEntry op = registry.find("nn.flash_attention");
  op.id = "test.hides_the_diagonal";
  op.build = [](const BuildContext& context) {
    return flash_attention(context, [](Builder&) -> ScoreHook {
      return [](Expr score, const ScoreSite& at) {
        return select(bitcast(i32, at.key) < at.position, score, -HUGE_VAL);
      };
    });
  };
  registry.add(op);
  const ConformanceReport report =
      run_conformance(registry, {Device::open("reference")}, {.ops = "test.*", .cases = "prefill"});
  CHECK(report.count(failed) == report.results.size());
}

TEST_CASE("a wrong golden vector fails even though the reference agrees with the kernel") {
  Registry registry;
  OpEntry op = doubling(right).find("test.double");
  op.cases = [] {
    return std::vector<Case>{
        {"golden", {{"x", "f32[10]", data::uniform(1, 2)}}, {}, {data::uniform(5, 6)}}};
  };
  registry.add(op);
  CHECK(occurrences(run_conformance(registry, {Device::open("reference")}).results.at(0).message,
                    "golden vector") == 1);
}

TEST_CASE("integers and quantised bytes must match exactly") {
  const HostTensor whole = HostTensor::from_values(parse_type("i32[2]"), std::vector{1e9, 5.0});
  CHECK(compare(whole, {{1e9, 5}}).passed());
  CHECK_FALSE(compare(whole, {{1e9, Estimate(5, HUGE_VAL)}}).passed());
  CHECK(compare(whole, {{1e9 + 1, 5}}).first_mismatch ==
        "index [0]: expected 1000000001, actual 1000000000");
  const auto quantised = [](double second) {
    return HostTensor::from_values(parse_type("q8s[2]"), std::vector{127, second});
  };
  CHECK(compare(quantised(3), {{}, quantised(4)}).first_mismatch ==
        "byte 1 of its values: expected 0x04, actual 0x03");
}

TEST_CASE("a report gives the command that repeats a failure, and keeps names as text") {
  const ConformanceReport report = run_conformance(doubling([](Builder&, Memory, Memory, Expr) {}),
                                                   {Device::open("reference")}, {.seed = 3});
  CHECK(
      report.results.at(0).command ==
      R"(heddle conform test.double --case 'it'\''s <ten>' --device reference --schedule default --seed 3)");
  const std::string xml = report.to_junit();
  CHECK(occurrences(xml, R"(tests="1" failures="1" skipped="0")") == 1);
  CHECK(occurrences(xml, "<ten>") == 0);
  CHECK(occurrences(xml, "it&#39;s &#60;ten&#62; on reference") == 1);
}

TEST_CASE("what a device cannot hold is skipped with its reason") {
  const Registry registry = doubling(
      [](Builder& b, Memory, Memory, Expr i) { b.shared("large", f32, 9000).store(i, 0); });
  const CaseResult result =
      run_conformance(registry, {Device::open("reference:portable")}).results.at(0);
  CHECK(result.status == skipped);
  CHECK(occurrences(result.message, "36000 bytes of workgroup memory") == 1);
}

TEST_CASE("without a reference the reference device stands in, and the result says so") {
  Registry registry;
  OpEntry op = doubling(right).find("test.double");
  op.reference = nullptr;
  op.cases = [] {
    return std::vector<Case>{
        {"random", {{"x", "f32[10]"}}},
        {"golden", {{"x", "f32[10]", data::uniform(3, 3)}}, {}, {data::uniform(6, 6)}}};
  };
  registry.add(op);
  const CaseResult result = run_conformance(registry, {Device::open()}).results.at(0);
  CHECK(result.status == passed);
  CHECK(occurrences(result.message, "stood in") == 1);
}

TEST_CASE("a sample keeps every golden vector") {
  const ConformanceReport report =
      run_conformance(builtin_ops(), {Device::open("reference")},
                      {.ops = "quant.int8_*", .sample = 0, .threads = 2});
  CHECK(report.count(passed) == 2);
  CHECK(report.not_sampled == 10);
}
