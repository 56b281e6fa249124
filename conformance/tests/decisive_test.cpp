// A check that passes could have failed.
#include <algorithm>
#include <array>
#include <cmath>

#include "checked_graphs.hpp"
#include "heddle/conformance/detail/expectation.hpp"
#include "heddle/tensor/format.hpp"

using namespace heddle;
using testing::builtins;
using testing::occurrences;
using enum CaseResult::Status;

namespace {

/// The right answer times `factor`, plus `offset`.
struct Spoil {
  double factor, offset;
};

constexpr std::array kSpoils = {Spoil{0, 0}, Spoil{0, 42}, Spoil{1.1, 0}};

/// One more kernel rewrites the first plane of the op's first output.
OpEntry spoiled(const OpEntry& right, Spoil spoil) {
  OpEntry op = right;
  op.value = nullptr;
  op.joins_inputs = false;
  op.build = [right, spoil](const BuildContext& context) {
    std::vector<Program> programs = right.programs(context);
    Builder builder("spoil");
    const PlaneMemory y = context.planes(builder, right.outputs[0], Access::read_write)[0];
    Expr count = builder.constant(u32, 1);
    for (const Expr& size : y.shape) count = count * size;
    builder.for_each(count, [&](Expr i) {
      const Expr value = y.memory.load(i);
      const Expr kept =
          spoil.factor == 0 ? builder.constant(f32, 0) : cast(f32, value) * spoil.factor;
      y.memory.store(i, cast(value.type().scalar, kept + spoil.offset));
    });
    programs.push_back(builder.finish());
    return programs;
  };
  return op;
}

Named<HostTensor> random_inputs(const Named<std::string>& types) {
  Named<HostTensor> inputs;
  for (const auto& [name, type] : types)
    inputs.emplace(name, make_input(name, parse_type(type), {}, {}, 0));
  return inputs;
}

void check_decides(const char* id, const Named<HostTensor>& inputs,
                   const Attributes& attributes = {}) {
  const Device device = Device::open();
  const OpEntry& op = builtins().find(id);
  Named<TensorType> types;
  Named<Tensor> tensors;
  for (const auto& [name, host] : inputs) {
    types.emplace(name, host.type());
    tensors.emplace(name, Tensor::upload(device, host));
  }
  const OpCall call = op.resolve(types, attributes);
  const HostTensor actual = CompiledOp(device, op, call)(tensors)[0].download(device);
  const detail::Expectation expected = detail::expectations(op, call, inputs)[0];
  INFO(id << " on " << to_string(inputs.begin()->second.type()));
  CHECK(expected.compare(actual).first_mismatch.empty());
  CHECK(expected.why_inconclusive().empty());
  for (const Spoil spoil : kSpoils) {
    std::vector<double> values = actual.values();
    for (double& value : values) value = value * spoil.factor + spoil.offset;
    CHECK(3 * expected.compare(HostTensor::from_values(actual.type(), values)).mismatches >
          expected.count());
  }
}

/// A state of two values that turns by 45° at each step, and is then moved by the step's input.
/// Errors turn with it, while their bound grows by √2 a step.
OpEntry recurrence(int steps) {
  constexpr float kHalfRoot = 0.70710678F;
  OpEntry op{.id = "test.recurrence", .inputs = {{"x"}}};
  op.infer = [](const OpCall& call) { return std::vector{call.input("x")}; };
  op.build = [steps](const BuildContext& context) {
    Builder b("recurrence");
    const Memory x = context.planes(b, "x", Access::read)[0].memory;
    const Memory y = context.planes(b, "y", Access::write)[0].memory;
    b.for_each(1, [&](Expr) {
      const Var re = b.var(0.0F);
      const Var im = b.var(0.0F);
      b.loop(0, steps, 1, [&](Expr step) {
        const Expr next = (re.get() - im.get()) * kHalfRoot + x.load(step);
        im.set((re.get() + im.get()) * kHalfRoot);
        re.set(next);
        y.store(step, next);
      });
    });
    return std::vector{b.finish()};
  };
  op.reference = [](const OpCall&, const Named<HostTensor>& inputs) {
    Expected y;
    Estimate re;
    Estimate im;
    for (const double x : inputs.at("x").values()) {
      y.values.push_back((re - im) * kHalfRoot + x);
      im = (re + im) * kHalfRoot;
      re = y.values.back();
    }
    return std::vector{y};
  };
  op.cases = [steps] {
    return std::vector<Case>{{"long", {{"x", "f32[" + std::to_string(steps) + "]"}}}};
  };
  return op;
}

/// Its reference gives each value this bound.
OpEntry bounded_by(OpEntry op, const std::function<double(double value, size_t index)>& bound) {
  op.reference = [bound, own = op.reference](const OpCall& call, const Named<HostTensor>& inputs) {
    std::vector<Expected> outputs = own(call, inputs);
    std::vector<Estimate>& values = outputs[0].values;
    for (size_t i = 0; i < values.size(); ++i) values[i].error = bound(values[i].value, i);
    return outputs;
  };
  return op;
}

ConformanceReport conform(const OpEntry& op, double sample = 1) {
  Registry registry;
  registry.add(op);
  return run_conformance(registry, {Device::open("reference")}, {.sample = sample});
}

}  // namespace

TEST_CASE("a kernel that stores 0, 42 or a tenth too much passes no op's conformance") {
  for (const auto& [id, op] : builtins().ops()) {
    const Case first = op.cases()[0];
    Named<TensorType> types;
    for (const Case::Input& input : first.inputs) types.emplace(input.name, parse_type(input.type));
    const bool gives_bools = op.resolve(types, first.attributes).outputs[0].element == boolean;
    for (const Spoil spoil : kSpoils) {
      if (gives_bools && spoil.factor != 0) continue;  // A tenth more than true is true.
      // The golden vectors are quick, but a tenth more leaves small integers as they are.
      ConformanceReport report = conform(spoiled(op, spoil), 0);
      if (report) report = conform(spoiled(op, spoil));
      INFO(id << " times " << spoil.factor << " plus " << spoil.offset << ": " << report);
      CHECK(std::ranges::any_of(report.results, [](const CaseResult& result) {
        return result.status == failed && occurrences(result.message, "differs from") == 1;
      }));
    }
  }
}

TEST_CASE("nor the check of the README's layer, alone or in a graph") {
  check_decides("nn.linear", random_inputs({{"x", "f32[1,576]"}, {"w", "q4_0[1536,576]"}}));
  for (const Spoil spoil : kSpoils) {
    Registry registry;
    registry.add(spoiled(builtins().find("nn.linear"), spoil));
    const testing::Sample layer(
        "graph g(x: f32[m,576], w: q4_0[64,576]) -> (y) { y = nn.linear(x, w) }", {}, registry);
    CHECK(layer.check(Device::open("reference"), "none").value == "y");
  }
}

TEST_CASE("bounds decide at real sizes") {
  for (const char* x : {"f32[2,53248]", "bf16[2,53248]"})
    check_decides("nn.linear", random_inputs({{"x", x}, {"w", "q4_0[16,53248]"}}),
                  {{"precision", "fast"}});
  for (const char* q : {"f32[1,1,1,32]", "f16[1,1,1,32]"}) {
    check_decides(
        "nn.flash_attention",
        random_inputs({{"q", q}, {"k", "f16[1,1,131072,32]"}, {"v", "q8_0[1,1,131072,32]"}}));
  }
  check_decides("nn.softmax", random_inputs({{"x", "f32[1,262144]"}}));
  check_decides("math.sum", random_inputs({{"x", "f32[8,131072]"}}));
}

TEST_CASE("a long sum's bound holds where its roundings all lean one way") {
  for (const float term : {0.1F, 0.3F, 0.7F, 1.0001F}) {
    constexpr size_t kTerms = 100000;
    float nearest = 0;
    float truncated = 0;
    for (size_t i = 0; i < kTerms; ++i) {
      nearest += term;
      const double exact = double(truncated) + term;
      truncated = float(exact) > exact ? std::nextafter(float(exact), 0.0F) : float(exact);
    }
    const Estimate sum = dot(std::vector<double>(kTerms, term), std::vector<double>(kTerms, 1));
    CHECK(std::abs(nearest - sum.value) <= sum.error);
    CHECK(std::abs(truncated - sum.value) <= sum.error);
    CHECK(sum.error < sum.value / 100);
  }
}

TEST_CASE("a long recurrence is decided to its last step") {
  const OpEntry op = recurrence(128);
  CHECK(conform(op));
  for (const Spoil spoil : kSpoils)
    CHECK(occurrences(conform(spoiled(op, spoil)).results.at(0).message, "host reference in 12") ==
          1);

  const Named<HostTensor> inputs = random_inputs({{"x", "f32[128]"}});
  const OpCall call = op.resolve({{"x", inputs.at("x").type()}}, {});
  CHECK(op.reference(call, inputs)[0].values.back().error > 42);
  CHECK(expected_outputs(op, call, inputs)[0].values.back().error < 1e-3);
}

TEST_CASE("a case that could not fail does not pass") {
  const auto verdict = [](const std::function<double(double, size_t)>& bound) {
    const ConformanceReport report = conform(bounded_by(recurrence(128), bound));
    CHECK_FALSE(report);
    return report.results.at(0).message;
  };
  CHECK(verdict([](double, size_t) { return 1e6; }) ==
        "inconclusive: the bound of 'y' is so wide that zeros would pass");
  CHECK(occurrences(verdict([](double value, size_t) { return std::abs(value) / 2; }),
                    "10% too large") == 1);
  CHECK(occurrences(verdict([](double, size_t step) { return step < 8 ? 1e-3 : 1e6; }),
                    "wild values") == 1);
}

TEST_CASE("an op with neither a reference nor a golden vector does not pass") {
  OpEntry op = spoiled(recurrence(2), {0, 42});
  op.reference = nullptr;
  const ConformanceReport report = conform(op);
  CHECK_FALSE(report);
  CHECK(occurrences(report.results.at(0).message, "no host reference, and no golden vector") == 1);

  // Nor may a kernel widen the bound of a golden vector by storing large numbers.
  op = spoiled(recurrence(1), {0, 1e30});
  op.reference = nullptr;
  op.cases = [] {
    return std::vector<Case>{
        {"golden", {{"x", "f32[1]", data::values({3})}}, {}, {data::values({3})}}};
  };
  CHECK(occurrences(conform(op).results.at(0).message, "differs from the golden vector") == 1);
}

TEST_CASE("a row that is all padding does not loosen the others") {
  const CaseData padded =
      data::by_index([](int64_t i) { return i / 40 == 1 || i % 40 > 30 ? -1e9 : 0; });
  const std::string text =
      R"(graph g(q: f32[1,1,3,8], k: f32[1,1,40,8], v: f32[1,1,40,32], mask: f32[3,40]) -> (y) {
    s = linalg.matmul(q, k, transpose_b=true)
    masked = math.add(s, mask)
    p = nn.softmax(masked)
    y = linalg.matmul(p, v)
  })";
  const testing::Sample sample(text, {{"mask", padded}});
  const Device device = Device::open("reference");
  const std::string pass = "flash-attention:threshold=0";
  sample.passes(device, pass);

  Graph wrong = sample.after(device, pass);
  wrong.nodes.back().attributes.set("scale", "1.01");
  CHECK(check_graph(device, builtins(), sample.graph, wrong, sample.inputs).value == "y");
}

TEST_CASE("a code that may flip on a tie does not loosen the others") {
  const Device device = Device::open("reference");
  for (const std::string format : {"q4_0", "e4m3/none/native"}) {
    testing::Sample("graph g(x: f16[3,2,64], p: i32[3], s: i32[3], c: state " + format +
                        R"([8,16,2,64]) -> (c2) {
      r = nn.rope(x, p)
      c2 = nn.cache_write(c, r, s)
    })",
                    {{"s", data::values({3, 40, 41})}})
        .passes(device);
  }
}

TEST_CASE("a check allows subnormals to be flushed, and nothing more") {
  const auto passes = [](const char* id, const Named<HostTensor>& inputs,
                         const std::vector<double>& y) {
    const OpEntry& op = builtins().find(id);
    Named<TensorType> types;
    for (const auto& [name, host] : inputs) types.emplace(name, host.type());
    const detail::Expectation expected = detail::expectations(op, op.resolve(types, {}), inputs)[0];
    return expected.compare(HostTensor::from_values(expected.type, y)).passed() &&
           expected.why_inconclusive().empty();
  };
  const auto floats = [](const char* type, const std::vector<double>& values) {
    return HostTensor::from_values(parse_type(type), values);
  };
  const Named<HostTensor> factors = {{"a", floats("f32[2]", {0x1p-130, 0x1p-120})},
                                     {"b", floats("f32[2]", {0x1p127, 0x1p120})}};
  CHECK(passes("math.mul", factors, {0.125, 1}));
  CHECK(passes("math.mul", factors, {0, 1}));
  CHECK_FALSE(passes("math.mul", factors, {0, 0}));

  // Each code is 6, and the scale bytes are 0, 1 and 127.
  const std::string codes(32, '7');
  const HostTensor w =
      data::hex({"00" + codes + "01" + codes + "7f" + codes})(parse_type("mxfp4[3,32]"), 0);
  const Named<HostTensor> layer = {{"x", floats("f32[1,32]", std::vector(32, 0x1p40))}, {"w", w}};
  CHECK(passes("nn.linear", layer, {192 * 0x1p-87, 192 * 0x1p-86, 192 * 0x1p40}));
  CHECK(passes("nn.linear", layer, {0, 0, 192 * 0x1p40}));
  CHECK_FALSE(passes("nn.linear", layer, {0, 0, 0}));
  testing::on_each_device([&](const Device& device) {
    const auto bytes = [&](const TensorType& type, uint64_t) {
      return HostTensor(type, w.planes());
    };
    CHECK(testing::Sample("graph g(w: mxfp4[3,32]) -> (y) { y = quant.dequantize(w) }",
                          {{"w", bytes}})
              .check(device)
              .passed());
  });
}
