// The manual's listings that no example holds. ./dev lint checks that they stand here as written.

#include "heddle/conformance/fuzz.hpp"
#include "heddle/graph/passes.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/ops/parts.hpp"
#include "heddle/tensor/files.hpp"
#include "testing/support.hpp"

using namespace heddle;

namespace {

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  needs.require(x.rank() == 2 && is_float(x.element.scalar()), "x", "floats of [M,K]");
  needs.require(is_float(w.element.scalar()), "w", "floats");
  needs.require_shape("w", {{}, x.dim(1)}, "[E,K], with the K of 'x'");
  return {{x.element.scalar(), {x.dim(0), w.dim(0)}}};
}

OpEntry squared_product() {
  OpEntry op{.id = "my.squared", .inputs = {{"x"}, {"w"}}, .infer = infer};
  op.schedules = [](const OpCall& call, const Target& target) {
    const TensorType& x = call.input("x");
    const TensorType& w = call.input("w");
    return matmul_schedules({.m = x.dim(-2).size,
                             .n = w.dim(0).size,
                             .k = w.dim(1).size,
                             .transpose_b = true,
                             .a = x.element,
                             .b = w.element},
                            target);
  };
  op.build = [](const BuildContext& context) {
    const auto operands = [&](Builder& b) {
      return MatmulOperands{context.source(b, "x"), context.source(b, "w"), true,
                            context.sink(b).map([](Expr sum, const Coords&) { return sum * sum; })};
    };
    return matmul("my.squared", operands, context.schedule);
  };
  return op;
}

OpEntry running_sum() {
  OpEntry op{.id = "my.running_sum", .inputs = {{"x"}}};
  op.infer = [](const OpCall& call) { return std::vector<TensorType>{call.input("x")}; };
  op.build = [](const BuildContext& context) {
    Builder b("my.running_sum");
    const Source x = context.source(b, "x");
    const Sink y = context.sink(b);
    b.for_each(x.extent(0).value, [&](Expr row) {
      const Var total = b.var(0.0F);
      b.loop(0, x.extent(1).value, 1, [&](Expr col) {
        total.set(total.get() + x.at({row, col}));
        y.store({row, col}, std::vector{total.get()});
      });
    });
    return std::vector{b.finish()};
  };
  op.cases = [] {
    return std::vector<Case>{{.name = "golden",
                              .inputs = {{"x", "f32[m,3]", data::values({1, 2, 3, 4, 5, 6})}},
                              .golden = {data::values({1, 3, 6, 4, 9, 15})},
                              .sizes = {{"m", 2}}}};
  };
  return op;
}

OpEntry low_byte() {
  OpEntry op = builtin_ops().find("quant.int8_pack");
  op.id = "my.low_byte";
  op.value = [](const Named<Source>& inputs, const Attributes&) {
    return inputs.at("input").map(u32, [](Expr value, const Coords&) { return value & 0xff; });
  };
  return op;
}

}  // namespace

TEST_CASE("the manual's matmul squares its result") {
  Registry registry;
  registry.add(squared_product());
  const OpEntry& op = registry.find("my.squared");
  const Device device = Device::open("reference");
  const auto filled = [&](const char* name, double value) {
    const TensorType type = parse_type(name);
    const std::vector<double> values(type.count(), value);
    return Tensor::upload(device, HostTensor::from_values(type, values));
  };
  const Tensor x = filled("f32[2,64]", 0.5), w = filled("q4_0[32,64]", -2);

  const OpCall call =
      op.resolve({{"x", parse_type("f32[m<=4,64]")}, {"w", parse_type("q4_0[32,64]")}}, {});
  const CompiledOp compiled(device, op, call);
  const HostTensor y = compiled({{"x", x}, {"w", w}})[0].download(device);
  CHECK(y.values() == std::vector<double>(64, 4096));
}

TEST_CASE("the manual's running sum conforms") {
  Registry registry;
  registry.add(running_sum());
  CHECK(run_conformance(registry, {Device::open("reference")}));
}

TEST_CASE("the manual's elementwise op survives fuzzing") {
  Registry registry;
  registry.add(low_byte());
  const Device device = Device::open("reference");
  const testing::TemporaryFolder temporary;
  const std::filesystem::path& failures = temporary.path();

  const ConformanceReport report = fuzz(
      registry, {device},
      {.kinds = {FuzzKind::ops}, .ops = "my.*", .seconds = 60, .count = 20, .folder = failures});
  CHECK(report.count(CaseResult::Status::passed) == 20);
}

TEST_CASE("the manual's pass swaps an activation") {
  const Registry registry = builtin_ops();
  const Device device = Device::open("reference");
  Graph layer = parse_graph("graph g(x: f32[4]) -> (y) {\n y = math.relu(x)\n}", registry);

  PassManager passes(registry, device.target());
  passes.add({.name = "relu-to-silu",
              .summary = "Swaps the activation",
              .run =
                  [](Graph& graph, PassContext&) {
                    bool changed = false;
                    for (Graph::Node& node : graph.nodes) {
                      if (node.op != "math.relu") continue;
                      node.op = "math.silu";
                      changed = true;
                    }
                    return changed;
                  },
              .keeps_results = false});
  passes.run(layer, {"relu-to-silu", "default"});
  CHECK(layer.nodes.at(0).op == "math.silu");
}

TEST_CASE("the manual reads a weight and a number from a GGUF file") {
  const testing::TemporaryFolder temporary;
  const std::filesystem::path path = temporary.path() / "model.gguf";
  const HostTensor saved = HostTensor::random(parse_type("q4_0[2,32]"), 1);
  write_tensors(path, {{"blk.0.ffn_up.weight", saved}}, {{"llama.block_count", uint32_t{30}}});

  const TensorFile file(path);
  const HostTensor weight = file.read("blk.0.ffn_up.weight");
  const MetadataValue* found = find_value(file.metadata(), "llama.block_count");
  const uint32_t layers = found != nullptr ? std::get<uint32_t>(*found) : 0;
  CHECK(weight.values() == saved.values());
  CHECK(layers == 30);
}
