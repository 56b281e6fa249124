// An export gives the host reference's answer for an op, and a compiled graph's bits for a graph.
#include <fmt/format.h>

#include <algorithm>

#include "exported.hpp"
#include "heddle/conformance/conformance.hpp"
#include "heddle/graph/compiled_graph.hpp"
#include "heddle/ops/ops.hpp"

namespace heddle::testing {
namespace {

const std::array<std::string, 3> kTargets = {"portable", "vulkan", "sm_80"};

void check_op(const Exported& exported, const OpEntry& op, const Case& call) {
  Named<HostTensor> inputs;
  Named<TensorType> types;
  for (const Case::Input& input : call.inputs) {
    const HostTensor tensor =
        make_input(input.name, parse_type(input.type), input.data, call.sizes, 0);
    inputs.emplace(input.name, tensor);
    types.emplace(input.name, tensor.type());
  }
  const std::vector<Expected> expected =
      expected_outputs(op, op.resolve(types, call.attributes), inputs);
  const Named<HostTensor> results = exported.run(inputs, call.sizes);
  for (size_t i = 0; i < expected.size(); ++i) {
    const Comparison comparison = compare(results.at(op.outputs[i]), expected[i]);
    INFO(comparison.first_mismatch);
    CHECK(comparison.passed());
  }
}

void check_op(const std::string& id, Case call, const std::vector<Named<int64_t>>& all_sizes,
              const std::string& more = "") {
  std::string arguments = id + " " + more;
  for (const Case::Input& input : call.inputs)
    arguments += fmt::format(" --in '{}={}'", input.name, input.type);
  for (const auto& [name, value] : call.attributes.all())
    arguments += fmt::format(" --set {}={}", name, value);
  const Shell shell;
  for (const std::string& target : kTargets) {
    if (!can_run(target)) continue;
    const Exported exported(shell, arguments, target);
    for (const Named<int64_t>& sizes : all_sizes) {
      INFO(arguments << " for " << target << " at " << nlohmann::json(sizes));
      call.sizes = sizes;
      check_op(exported, builtin_ops().find(id), call);
    }
  }
}

void check_graph(const std::string& text, const std::vector<Named<int64_t>>& all_sizes,
                 const std::string& pass = "default") {
  const Shell shell;
  shell.write("graph.hd", text);
  const Registry registry = builtin_ops();
  const Graph graph = parse_graph(text, registry);
  for (const std::string& target : kTargets) {
    if (!can_run(target)) continue;
    const Exported exported(shell, "graph.hd --pass " + pass, target);
    const Device device = Device::open(target == "sm_80"      ? "cuda-sim:sm_80"
                                       : target == "portable" ? "vulkan:portable"
                                                              : "vulkan");
    for (const Named<int64_t>& sizes : all_sizes) {
      Named<HostTensor> inputs;
      Named<Tensor> given;
      Constants constants(device);
      for (const Graph::Input& input : graph.inputs) {
        const HostTensor tensor = make_input(input.name, input.type, {}, sizes, 0);
        inputs.emplace(input.name, tensor);
        if (input.kind == Graph::Kind::constant) {
          constants.add(input.name, tensor);
        } else {
          given.emplace(input.name, Tensor::upload(device, tensor));
        }
      }
      Named<Tensor> expected = CompiledGraph(constants, registry, graph, {{pass}})(given);
      expected.merge(given);
      const Named<HostTensor> results = exported.run(inputs, sizes);
      CHECK(results.size() >= graph.outputs.size());
      for (const auto& [name, result] : results) {
        INFO(name << " for " << target << " at " << nlohmann::json(sizes));
        CHECK(result.type() == expected.at(name).type());
        CHECK(result.values() == expected.at(name).download(device).values());
      }
    }
  }
}

}  // namespace

TEST_CASE("every op exports, and runs its first golden case") {
  if (!can_run("portable")) return;
  const Shell shell;
  const Registry registry = builtin_ops();
  for (const auto& [id, op] : registry.ops()) {
    INFO(id);
    const std::vector<Case> cases = op.cases();
    const auto golden =
        std::ranges::find_if(cases, [](const Case& one) { return !one.golden.empty(); });
    REQUIRE(golden != cases.end());
    check_op(Exported(shell, id, "portable"), op, *golden);
  }
}

TEST_CASE("an exported matmul serves each size class, with and without a bound") {
  check_op("nn.linear", {.inputs = {{"x", "f16[m,128]"}, {"w", "q4_0[40,128]"}}},
           {{{"m", 0}}, {{"m", 1}}, {{"m", 5}}, {{"m", 17}}, {{"m", 257}}});
  check_op("nn.linear", {.inputs = {{"x", "f16[m<=4,256]"}, {"w", "q4_0[32,256]"}}},
           {{{"m", 1}}, {{"m", 4}}}, "--constant w");
}

TEST_CASE("exported attention has scratch for any length of cache") {
  check_op("nn.flash_attention",
           {.inputs = {{"q", "f32[1,2,1,32]"},
                       {"k", "f16[1,1,t<=2048,32]"},
                       {"v", "f16[1,1,t<=2048,32]"}}},
           {{{"t", 3}}, {{"t", 1100}}});
}

TEST_CASE("an exported graph prepares its constants, and shares its temporaries") {
  const std::string text = R"(
    graph mlp(x: f32[m<=16,64], a: const f32[32,64], b: const q8_0[64,32], g: const f32[64]) -> (y, z) {
      n = nn.rms_norm(x, g)
      e = math.tanh(a)
      h = nn.linear(n, e, activation=silu)
      z = nn.softmax(h)
      d = nn.linear(h, b)
      y = math.add(d, x)
    })";
  check_graph(text, {{{"m", 0}}, {{"m", 1}}, {{"m", 11}}});
  check_graph(text, {{{"m", 3}}}, "none");
}

TEST_CASE("an exported graph follows views and derived sizes") {
  check_graph(R"(
    graph views(x: f32[m,12], w: f32[n,12]) -> (part, turned, total, flat) {
      joined = tensor.concat(x, w, axis=0)
      part = tensor.slice(joined, axis=0, start=1, step=2)
      turned = tensor.transpose(x, order=1x0)
      right = tensor.slice(x, axis=1, start=3, stop=10)
      total = math.sum(right)
      flat = tensor.reshape(w, shape=-1x3)
    })",
              {{{"m", 1}, {"n", 0}}, {{"m", 6}, {"n", 3}}, {{"m", 300}, {"n", 18}}}, "none");
}

TEST_CASE("an exported graph slices at named sizes, and restores a flattened batch") {
  for (const char* pass : {"none", "default"}) {
    check_graph(R"(
      graph named(x: f32[b<=3,s<=20,6], table: const f32[64,6]) -> (y) {
        rows = tensor.reshape(x, shape=-1x6)
        soft = nn.softmax(rows)
        back = tensor.reshape(soft, shape=bxsx6)
        rest = tensor.slice(table, start=b)
        next = tensor.slice(rest, stop=s)
        y = math.add(back, next)
      })",
                {{{"b", 1}, {"s", 20}}, {{"b", 3}, {"s", 7}}, {{"b", 2}, {"s", 0}}}, pass);
  }
}

TEST_CASE("an exported graph reads the right part of a prepared constant") {
  check_graph(R"(
    graph parts(x: f32[4,4], z: f32[2,4], w: const f32[4,4]) -> (y, u) {
      a = math.relu(w)
      b = tensor.slice(a, start=2)
      y = math.add(x, a)
      u = math.add(z, b)
    })",
              {{}});
}

TEST_CASE("an exported graph updates its state in place") {
  check_graph(R"(
    graph step(cache: state q8_0[32,4,1,32], x: f32[1,1,32], slots: i32[1]) -> (y) {
      written = nn.cache_write(cache, x, slots)
      y = quant.dequantize(written)
    })",
              {{}});
}

TEST_CASE("an export for a card takes its buffers by address") {
  if (!can_run("vulkan")) return;
  // This kernel needs nothing else of such a card, so lavapipe runs it.
  const Shell shell;
  const Exported exported(shell, "math.add --in 'a=f32[m,7]' --in 'b=f32[7]'", "nvidia-vulkan");
  CHECK(exported.manifest.at("by_address") == true);
  check_op(exported, builtin_ops().find("math.add"),
           {.inputs = {{"a", "f32[m,7]"}, {"b", "f32[7]"}}, .sizes = {{"m", 50}}});
}

TEST_CASE("an exported weight that is past a descriptor's range is split") {
  check_op(
      "nn.embedding",
      {"", {{"table", "f32[70000,512]"}, {"ids", "i64[3]", data::values({69999, 65535, 65536})}}},
      {{}});
}

TEST_CASE("an exported grid that is past the target's limit comes in pieces") {
  if (!can_run("portable")) return;
  Builder b("count", Workgroup{1});
  const Expr n = b.param("n", u32);
  const Memory out = b.output("out", u32, n);
  b.grid(n);
  out.store(b.group_id(0), b.group_id(0) * 3);
  const Shell shell;
  shell.write("count.hd", to_text(b.finish()));
  const Exported exported(shell, "count.hd", "portable");
  const Named<int64_t> sizes = {{"n", 2 * 65535 + 7}};
  CHECK(exported.dispatches(sizes, heddle_run).size() == 3);
  const std::vector<double> values = exported.run({}, sizes).at("out").values();
  std::vector<double> expected;
  for (int i = 0; i < sizes.at("n"); ++i) expected.push_back(3 * i);
  CHECK((values == expected));
}

}  // namespace heddle::testing
