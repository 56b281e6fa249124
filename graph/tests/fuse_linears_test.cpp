#include <algorithm>
#include <cmath>

#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

std::string graph_of(const std::string& outputs, const std::string& body) {
  return "graph g(x: f32[3,64], a: const q4_0[64,64], b: const q8_0[64,64], c: const f16[8,64], "
         "v: const f32[64], r: f32[3,64]) -> (" +
         outputs + ") {\n" + body + "\n}";
}

void check_becomes(const std::string& outputs, const std::string& before,
                   const std::string& after) {
  CHECK(rewritten(graph_of(outputs, before), "fuse-linears") == tidy(graph_of(outputs, after)));
}

void check_left(const std::string& text, const std::string& reason) {
  INFO(text);
  CHECK(rewritten(text, "fuse-linears") == tidy(text));
  const std::string notes = explained(text, "fuse-linears");
  INFO(notes);
  CHECK(occurrences(notes, reason) == 1);
}

}  // namespace

TEST_CASE("sibling linears go in threes and twos, with what they need moved up") {
  check_becomes("t, k, w", R"(
    q = nn.linear(x, a)
    t = math.exp(q)
    d = quant.dequantize(b)
    e = math.add(v, 1)
    k = nn.linear(x, d, bias=e)
    w = linalg.matmul(x, c, transpose_b=true))",
                R"(
    d = quant.dequantize(b)
    e = math.add(v, 1)
    q, k, w = nn.linear_triple(x, a, d, c, bias2=e)
    t = math.exp(q))");
  check_becomes("p, q, s, t, u, y", R"(
    p = nn.linear(x, a, dtype=f16, activation=relu, batch_invariant=true)
    q = nn.linear(x, b)
    s = nn.linear(x, c)
    t = nn.linear(x, b, dtype=f16, activation=relu, batch_invariant=true)
    u = nn.linear(x, a, dtype=f32)
    y = nn.linear(x, a, bias=v))",
                R"(
    p, t = nn.linear_pair(x, a, b, dtype=f16, activation=relu, batch_invariant=true)
    q, s, u = nn.linear_triple(x, b, c, a)
    y = nn.linear(x, a, bias=v))");
}

TEST_CASE("a gate is found however it is spelled") {
  check_becomes("y", R"(
    g = nn.linear(x, a, bias=v, activation=silu)
    u = nn.linear(x, b)
    y = math.mul(g, u))",
                "y = nn.gated_linear(x, a, b, gate_bias=v, activation=silu)");
  check_becomes("y", R"(
    u = linalg.matmul(x, b, transpose_b=true)
    s = math.add(v, u)
    g = nn.linear(x, a)
    h = math.gelu_tanh(g)
    y = math.mul(s, h, dtype=f16))",
                "y = nn.gated_linear(x, a, b, up_bias=v, activation=gelu_tanh, dtype=f16)");
}

TEST_CASE("factors that cannot vanish are still a pair") {
  const std::string pair = "g, u = nn.linear_pair(x, a, b)\n";
  const std::string apart = "g = nn.linear(x, a)\nu = nn.linear(x, b)\n";
  for (const auto& [outputs, rest] : std::vector<std::pair<std::string, std::string>>{
           {"y, u", "y = math.mul(g, u)"},
           {"y, z", "h = math.silu(g)\ny = math.mul(h, u)\nz = math.exp(h)"},
           {"y", "h = math.silu(g)\nt = math.relu(u)\ny = math.mul(h, t)"},
           {"y", "h = math.add(g, r)\ny = math.mul(h, u)"},
           {"y", "h = math.relu(g, dtype=i32)\nt = math.cast(h, dtype=f32)\ny = math.mul(t, u)"}})
    check_becomes(outputs, apart + rest, pair + rest);
}

TEST_CASE("quantised activations do not keep weights of different formats apart") {
  for (const std::string weights :
       {"a: q4_0[8,64], b: q8_0[8,64]", "a: q8s/row[8,64], b: q4s/tensor[8,64]"}) {
    const std::string text = "graph g(x: q8s/row[3,64], " + weights + R"() -> (p, q) {
      p = nn.linear(x, a)
      q = nn.linear(x, b)
    })";
    CHECK(testing::occurrences(rewritten(text, "fuse-linears"), "nn.linear_pair(x, a, b)") == 1);
  }
}

TEST_CASE("linears that are left apart say why") {
  const auto beside = [](const std::string& second) {
    return graph_of("p, q", "p = nn.linear(x, a)\n" + second);
  };
  check_left(beside("q = nn.linear(x, b, precision=fast)"),
             "'q' is not fused with 'p': their attributes");
  check_left(beside("q = nn.linear(x, b, residual=r)"), "'q' stays alone: it has a residual");
  check_left(beside("w = math.exp(p)\nq = nn.linear(x, w)"), "its weight or bias is not ready");
  check_left(R"(graph g(x: q8s/row[3,64], a: q8s/row[8,64], b: q4_0[8,64]) -> (p, q) {
    p = nn.linear(x, a)
    q = nn.linear(x, b)
  })",
             "their attributes or types differ");
  check_left(R"(graph g(x: q8a/row[3,64], a: q4a/b32[8,64], v: q8a[8]) -> (p, q) {
    d = quant.dequantize(a)
    p = nn.linear(x, d, bias=v)
    q = nn.linear(x, a, bias=v)
  })",
             "too many for portable");
  for (const std::string second : {"q = linalg.matmul(x, b)", "q = nn.linear(r, b)",
                                   "fused {\ns = nn.linear(x, b)\nq = math.exp(s)\n}"})
    CHECK(rewritten(beside(second), "fuse-linears") == tidy(beside(second)));
}

TEST_CASE("no linear moves across an update of what it reads") {
  Registry registry = builtin_ops();
  registry.add({.id = "test.clear",
                .inputs = {{"s"}},
                .outputs = {"s"},
                .infer = [](const OpCall& call) { return std::vector{call.input("s")}; },
                .build = [](const BuildContext&) { return std::vector<Program>(); }});
  for (const std::string state : {"x", "b"}) {
    const std::string text =
        R"(graph g(x: state f32[3,8], a: f32[8,8], b: state f32[8,8]) -> (p, q) {
      p = nn.linear(x, a)
      cleared = test.clear()" +
        state + R"()
      q = nn.linear(x, b)
    })";
    CHECK(rewritten(text, "fuse-linears", registry) == tidy(text, registry));
  }
}

TEST_CASE("a layer's five linears are two dispatches, with their decoding and epilogues") {
  const std::string text = graph_of("q, k, w, y", R"(
    da = quant.dequantize(a)
    q0 = nn.linear(x, da)
    q = math.mul(q0, 0.125)
    db = quant.dequantize(b)
    k0 = linalg.matmul(x, db, transpose_b=true)
    k = math.add(k0, r)
    w = nn.linear(x, c)
    g = nn.linear(r, da, bias=v)
    h = math.silu(g)
    u = nn.linear(r, db)
    p = math.mul(h, u)
    y = math.add(p, x))");
  on_each_device([&](const Device& device) {
    const GraphRun fused(device, text);
    const GraphRun plain(device, text, {"none"});
    CHECK(fused.dispatches == 2);
    CHECK(fused.peak_bytes == 0);
    CHECK(plain.dispatches == 12);
    for (const auto& [name, expected] : plain.outputs) {
      // A sum of 64 terms below 1 strays by at most 65 · 64 ulps of 1, in either run, and the gate
      // multiplies two such sums.
      const double bound = 2 * 65 * 64 * kF32Ulp * (name == "y" ? 2 * 64 : 1);
      INFO(name);
      CHECK(std::ranges::equal(fused.outputs.at(name), expected,
                               [&](double a, double b) { return std::abs(a - b) <= bound; }));
    }
  });
}

TEST_CASE("passes go by an op's traits, which a copy does not inherit") {
  Registry registry = builtin_ops();
  OpEntry op = registry.find("nn.linear");
  op.id = "my.copy";
  registry.add(op);
  op.id = "my.declared";
  op.traits = {.kind = OpTraits::Kind::linear, .activations = {"x"}, .weights = {"w"}};
  registry.add(op);
  const auto graph = [](const std::string& id) {
    return "graph g(x: f32[3,64], u: const f32[8,64], w: const f32[8,64]) -> (y, z) {\n y = " + id +
           "(x, u)\n z = " + id + "(x, w)\n}";
  };
  CHECK(occurrences(rewritten(graph("my.declared"), "fuse-linears", registry), "linear_pair") == 1);
  CHECK(occurrences(rewritten(graph("my.declared"), "quantize", registry), "quant.quantize") == 3);
  for (const char* pass : {"fuse-linears", "quantize"})
    CHECK(rewritten(graph("my.copy"), pass, registry) == tidy(graph("my.copy"), registry));
}
