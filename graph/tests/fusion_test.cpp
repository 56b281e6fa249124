// The two fusion passes as text, and that what they make gives the same answers.
#include <fmt/format.h>

#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// Checks the text after the pass, and runs the graph before and after it.
void check_fusion(const std::string& pass, const std::string& header, const std::string& before,
                  const std::string& after, size_t dispatches, const Registry& registry = ops()) {
  const std::string text = "graph g" + header + " {\n" + before + "\n}";
  INFO(text);
  CHECK(rewritten(text, pass, registry) ==
        tidy("graph g" + header + " {\n" + after + "\n}", registry));
  const Device device = Device::open("reference:sm_80");
  const GraphRun fused(device, text, {pass}, {}, registry);
  CHECK(fused.dispatches == dispatches);
  CHECK(largest_difference(fused, GraphRun(device, text, {"none"}, {}, registry)) < 1e-4);
}

std::string fused(const std::string& nodes) { return "fused {\n" + nodes + "\n}\n"; }

void check_one_block(const std::string& pass, const std::string& header, const std::string& nodes,
                     const Registry& registry = ops()) {
  check_fusion(pass, header, nodes, fused(nodes), 1, registry);
}

/// `cube` is elementwise, `flip` reads elsewhere, and `raw` reads and writes memory itself.
Registry with_user_ops() {
  Registry registry = builtin_ops();
  const auto same_type = [](const OpCall& call) { return std::vector{call.input("x")}; };
  registry.add({.id = "my.cube",
                .inputs = {{"x"}},
                .infer = same_type,
                .value = [](const Named<Source>& in, const Attributes&) {
                  return in.at("x").map(f32, [](Expr x, const Coords&) { return x * x * x; });
                }});
  registry.add({.id = "my.flip",
                .inputs = {{"x"}},
                .infer = same_type,
                .value = [](const Named<Source>& in, const Attributes&) {
                  const Source& x = in.at("x");
                  return x.view(
                      x.shape(),
                      [last = x.extent(-1).value - 1](Coords at) {
                        at.back() = last - at.back();
                        return at;
                      },
                      false);
                }});
  registry.add({.id = "my.raw",
                .inputs = {{"x", "", false, Reads::few_times}},
                .infer = same_type,
                .build = [](const BuildContext& context) {
                  Builder builder("my.raw");
                  const Memory x = context.planes(builder, "x", Access::read)[0].memory;
                  const Memory y = context.planes(builder, "y", Access::write)[0].memory;
                  builder.for_each(builder.constant(u32, context.call.input("x").count()),
                                   [&](Expr i) { y.store(i, x.load(i) + x.load(0)); });
                  return std::vector{builder.finish()};
                }});
  return registry;
}

}  // namespace

TEST_CASE("a dequantise folds into the matmul, and what follows joins it") {
  check_fusion("fuse-dequantize-matmul",
               "(x: f32[3,64], w: const q4_0[8,64], b: const f32[8]) -> (y)",
               R"(d = quant.dequantize(w)
                  t = tensor.transpose(d, order=1x0)
                  h = linalg.matmul(x, t)
                  s = math.add(h, b)
                  y = math.silu(s))",
               fused(R"(h = linalg.matmul(x, w, transpose_b=true)
                        s = math.add(h, b)
                        y = math.silu(s))"),
               1);
}

TEST_CASE("a chain of transposes folds into each matmul that reads along it") {
  check_fusion("fuse-elementwise", "(x: f32[4,4], w: f32[4,4]) -> (y, z)",
               R"(a = tensor.transpose(w)
                  b = tensor.transpose(a)
                  c = tensor.transpose(b)
                  d = tensor.transpose(c)
                  y = linalg.matmul(x, c)
                  z = linalg.matmul(x, d))",
               R"(y = linalg.matmul(x, w, transpose_b=true)
                  z = linalg.matmul(x, w, transpose_b=false))",
               2);
}

TEST_CASE("folding a dequantise keeps the result's type, and the dequantise for its other users") {
  check_fusion("fuse-dequantize-matmul", "(x: q8s/row[3,64], w: q8s/row[8,64]) -> (y, d)",
               R"(a = quant.dequantize(x)
                  d = quant.dequantize(w)
                  y = nn.linear(a, d))",
               "d = quant.dequantize(w)\n y = nn.linear(x, w)", 2);
  CHECK(occurrences(rewritten(R"(graph g(x: q8s/row[3,64], w: f16[8,64]) -> (y) {
    a = quant.dequantize(x, dtype=f16)
    y = nn.linear(a, w)
  })",
                              "fuse-dequantize-matmul"),
                    "y = nn.linear(x, w, dtype=f16)") == 1);
}

TEST_CASE("each matmul gets its own copy of a weight's expression") {
  const std::string decode = R"(c = quant.dequantize(codes)
                                g = tensor.reshape(c, shape=8x4x16)
                                p = math.mul(g, scales)
                                w = tensor.reshape(p, shape=8x64)
                                y = nn.linear(x, w))";
  check_fusion("fuse-dequantize-matmul",
               "(x: f32[3,64], u: f32[9,64], codes: q4s/none[8,64], scales: f32[8,4,1]) -> (y, z)",
               decode + "\n z = nn.linear(u, w)",
               fused(decode) + fused(R"(c.3 = quant.dequantize(codes)
                                        g.3 = tensor.reshape(c.3, shape=8x4x16)
                                        p.3 = math.mul(g.3, scales)
                                        w.3 = tensor.reshape(p.3, shape=8x64)
                                        z = nn.linear(u, w.3))"),
               2);
}

TEST_CASE("fuse-dequantize-matmul leaves a matmul that reads no format") {
  const std::string nodes = "h = linalg.matmul(x, x)\n y = math.relu(h)";
  check_fusion("fuse-dequantize-matmul", "(x: f32[4,4]) -> (y)", nodes, nodes, 2);
  check_one_block("fuse-elementwise", "(x: f32[4,4]) -> (y)", nodes);
}

TEST_CASE("values with other users are stored on the way") {
  check_one_block("fuse-elementwise", "(x: f32[5,8], b: f32[8]) -> (a, y, z)",
                  "a = math.add(x, b)\n y = math.exp(a)\n z = math.mul(a, y)");
  check_one_block("fuse-elementwise", "(x: f32[5,8], w: f32[6,8]) -> (h, y)",
                  R"(h = nn.linear(x, w)
                     a = math.sigmoid(h)
                     m = math.mul(h, a)
                     r = tensor.reshape(m, shape=5x2x3)
                     t = tensor.transpose(r, order=1x0x2)
                     y = math.sub(1, t))");
  for (const std::string norm : {"nn.rms_norm", "nn.layer_norm"}) {
    check_one_block("fuse-elementwise", "(x: f32[5,70], r: f32[5,70], w: f32[70]) -> (s, y)",
                    "s = math.add(x, r)\n y = " + norm + "(s, w)");
  }
}

TEST_CASE("an epilogue may add leading axes, and the two passes may come in either order") {
  const std::string text = R"(
  graph g(x: f32[3,64], w: const q4s/none[16,64], s: const f32[16,1], e: f32[1,1,16]) -> (h, y) {
    c = quant.dequantize(w)
    d = math.mul(c, s)
    h = linalg.matmul(x, d, transpose_b=true)
    t = math.add(h, e)
    y = tensor.transpose(t, order=2x0x1)
  })";
  const Device device = Device::open("reference");
  for (const char* first : {"none", "fuse-elementwise"}) {
    const GraphRun fused(device, text, {first, "default"});
    CHECK(fused.dispatches == 1);
    CHECK(largest_difference(fused, GraphRun(device, text, {"none"})) < 1e-4);
  }
}

TEST_CASE("a user's ops fuse by what they do") {
  const Registry registry = with_user_ops();
  const std::string header = "(x: f32[3,8], w: f32[5,8]) -> (y)";
  check_one_block("fuse-elementwise", header, "h = nn.linear(x, w)\n y = my.cube(h)", registry);
  check_one_block("fuse-elementwise", header,
                  "a = my.cube(x)\n b = my.flip(a)\n y = math.add(a, b)", registry);
  const std::string apart = "h = nn.linear(x, w)\n y = my.flip(h)";
  check_fusion("fuse-elementwise", header, apart, apart, 2, registry);
  const std::string raw = "a = my.cube(x)\n b = my.raw(a)\n y = math.relu(b)";
  check_fusion("fuse-elementwise", header, raw, fused(raw), 3, registry);
}

TEST_CASE("only an operand whose memory an op asks for goes through scratch") {
  Registry registry = builtin_ops();
  registry.add(
      {.id = "my.scale",
       .inputs = {{"x", "", false, Reads::few_times}, {"w"}},
       .infer = [](const OpCall& call) { return std::vector{call.input("x")}; },
       .build =
           [](const BuildContext& context) {
             Builder builder("my.scale");
             const Source x = context.source(builder, "x");
             const Source w = Source::stored(context.call.input("w").element, x.shape(),
                                             context.planes(builder, "w", Access::read));
             copy(x.map(f32, [&](Expr value, const Coords& at) { return value * w.at(at); }),
                  context.sink(builder));
             return std::vector{builder.finish()};
           }});
  const std::string nodes = R"(w = math.mul(codes, 2)
                               y = my.scale(x, w)
                               z = math.relu(y))";
  check_fusion("fuse-dequantize-matmul", "(x: f32[2,32], codes: q4s/row[2,32]) -> (z)", nodes,
               fused(nodes), 2, registry);
}

TEST_CASE("fusion says why it stops") {
  const auto why = [](const std::string& nodes) {
    return explained("graph g(x: f32[4,4], z: f32[2,4,4]) -> (y) {\n" + nodes + "\n}",
                     "fuse-elementwise");
  };
  CHECK(why("a = math.exp(x)\n y = linalg.matmul(a, x)") ==
        "'a' is not fused with 'y': it is read many times, and would be computed as often\n");
  CHECK(why("h = linalg.matmul(x, x)\n y = math.add(h, z)") ==
        "'h' is not fused with 'y': 'y' does not read 'h' value by value\n");
  CHECK(why("h = linalg.matmul(x, x)\n s = nn.softmax(h)\n y = math.add(h, s)") ==
        "'h' is not fused with 'y': 'h' and 's' both have kernels of their own\n");
}

TEST_CASE("fusion keeps to the target's buffers, and to what one kernel can hold") {
  std::string inputs = "v0: f32[8]";
  std::string sums, diamonds, flips;
  for (int i = 1; i <= 150; ++i) {
    diamonds += fmt::format("v{0} = math.max(v{1}, v{1})\n", i, i - 1);
    if (i > 20) continue;
    inputs += fmt::format(", xv{}: f32[8]", i);
    sums += fmt::format("v{0} = math.add(v{1}, xv{0})\n", i, i - 1);
    flips += fmt::format("fv{0} = my.flip(v{1})\nv{0} = math.max(v{1}, fv{0})\n", i, i - 1);
  }
  const Registry registry = with_user_ops();
  const Device device = Device::open("reference:portable");
  const auto dispatches = [&](const std::string& nodes, const std::string& output) {
    const std::string text = "graph g(" + inputs + ") -> (" + output + ") {\n" + nodes + "}";
    const GraphRun run(device, text, {"default"}, {}, registry);
    CHECK(largest_difference(run, GraphRun(device, text, {"none"}, {}, registry)) < 1e-5);
    return run.dispatches;
  };
  CHECK(dispatches(sums, "v20") == 2);
  CHECK(dispatches(diamonds, "v150") == 2);
  CHECK(dispatches(flips, "v20") < 6);
}

TEST_CASE("a value that a written block cannot store on the way costs a kernel") {
  const std::string text = R"(graph g(x: f32[3,32], w: q8_0[4,32]) -> (d, y) {
    fused {
      d = quant.dequantize(w)
      y = nn.linear(x, d)
    }
  })";
  const Device device = Device::open("reference");
  const GraphRun run(device, text);
  CHECK(run.dispatches == 2);
  CHECK(run.outputs.at("d") == run.inputs.at("w").values());
}
