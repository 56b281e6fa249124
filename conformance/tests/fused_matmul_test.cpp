// Decoding, a matmul and what follows it are one kernel, and it is right.
#include <algorithm>
#include <array>

#include "checked_graphs.hpp"

using namespace heddle;
using testing::Sample;

namespace {

/// Some of a graph's inputs, each after a comma, and its nodes.
struct Part {
  std::string inputs, nodes;
};

/// Makes `w`, of 24 columns and a depth of 64, from the codes and as many other tensors.
Part weights(size_t tensors, bool transposed) {
  const auto either = [&](const char* if_transposed, const char* if_plain) {
    return std::string(transposed ? if_transposed : if_plain);
  };
  // Constants may be folded ahead of a call, so the plain ones are given with it.
  const std::string kind = either("const ", "");
  const std::string codes = ", codes: " + kind + either("q4s/none[24,64]", "q8s/none[64,24]");
  const std::string decoded = "d = quant.dequantize(codes)\n";
  const std::string grouped =
      decoded + "g = tensor.reshape(d, shape=" + either("24x2x32", "2x32x24") + ")\n";
  const std::string flat = " = tensor.reshape(p, shape=" + either("24x64", "64x24") + ")\n";
  const std::string each_group = kind + either("f32[24,2,1]", "f16[2,1,24]");
  const std::string affine = codes + ", scale: " + each_group + ", zero: " + each_group;
  const std::string shifted = grouped + "c = math.sub(g, zero)\np = math.mul(c, scale)\n";
  const std::string each_row = kind + either("f32[24,1]", "f32[64,1]");
  const std::string each_column = kind + either("f32[64]", "f32[24]");
  return std::array<Part, 5>{
      {
          {codes, "w = quant.dequantize(codes)\n"},
          {codes + ", scale: " + each_group, grouped + "p = math.mul(g, scale)\nw" + flat},
          {affine, shifted + "w" + flat},
          {affine + ", gain: " + kind + either("f32[64,24]", "f32[24,64]"),
           shifted + "f" + flat + "t = tensor.transpose(gain, order=1x0)\nw = math.mul(f, t)\n"},
          {codes + ", row_min: " + each_row + ", row_range: " + each_row +
               ", column_min: " + each_column + ", column_range: " + each_column,
           decoded +
               "range = math.mul(row_range, column_range)\nlow = math.add(row_min, column_min)\n"
               "p = math.mul(d, range)\nw = math.add(p, low)\n"},
      }}
      .at(tensors);
}

/// Makes `y` from `h` and as many other inputs.
Part epilogue(size_t inputs) {
  const std::array<Part, 6> links = {{
      {", bias: const f32[24]", "e1 = math.add(h, bias)\n"},
      {", gate: f16[m,24]", "e2 = math.mul(e1, gate)\n"},
      {", residual: f32[m,24]", "a = math.gelu(e2)\ne3 = math.sub(residual, a)\n"},
      {", floor: f32[m,1]", "e4 = math.max(e3, floor)\n"},
      {", keep: bool[m,24]", "e5 = math.where(keep, e4, 0.5)\n"},
      {", divisor: f32[1]", "e6 = math.div(e5, divisor)\n"},
  }};
  Part all;
  for (size_t i = 0; i < inputs; ++i)
    all = {all.inputs + links.at(i).inputs, all.nodes + links.at(i).nodes};
  all.nodes += "y = math.mul(" + (inputs == 0 ? "h" : "e" + std::to_string(inputs)) + ", 0.25)\n";
  return all;
}

void check_one_dispatch(const Device& device, const Sample& sample) {
  const BoundGraph fused = sample.bind(device, "default");
  CHECK(fused.commands.size() == 1);
  CHECK(fused.peak_bytes == 0);
  sample.passes(device);
}

/// A reshape is a view, which launches nothing.
void check_one_dispatch_an_op(const Device& device, const Sample& sample) {
  const size_t ops = sample.graph.nodes.size() -
                     std::ranges::count(sample.graph.nodes, "tensor.reshape", &Graph::Node::op);
  const BoundGraph apart = sample.bind(device, "none");
  CHECK(apart.commands.size() == ops);
  CHECK(apart.peak_bytes > 0);
  CHECK(sample.passes(device, "none").compared == ops);
}

Sample pairing(size_t tensors, size_t inputs, bool transposed) {
  const Part before = weights(tensors, transposed);
  const Part after = epilogue(inputs);
  return Sample("graph g(x: f32[m,64]" + before.inputs + after.inputs + ") -> (y) {\n" +
                    before.nodes + "h = linalg.matmul(x, w, transpose_b=" +
                    (transposed ? "true" : "false") + ")\n" + after.nodes + "}",
                {{"codes", data::uniform(-7, 7)}});
}

}  // namespace

TEST_CASE("an mlp is one dispatch with no temporary, or with no pass one for each op") {
  const Sample mlp(R"(
    graph mlp(x: f32[m,576], w: const q4_0[1536,576], b: const f32[1536]) -> (y) {
      d = quant.dequantize(w)
      h = linalg.matmul(x, d, transpose_b=true)
      s = math.add(h, b)
      y = math.silu(s)
    })");
  // The interpreters would take many seconds over a layer of this size.
  if (const std::optional<Device> device = testing::try_open("vulkan")) {
    check_one_dispatch(*device, mlp);
    check_one_dispatch_an_op(*device, mlp);
  }
  CHECK(mlp.bind(Device::open("reference"), "default").commands.size() == 1);
  CHECK(mlp.bind(Device::open("reference"), "none").commands.size() == 4);
}

TEST_CASE("so is every pairing of weight tensors and epilogue inputs") {
  const Device device = Device::open("reference");
  for (const size_t tensors : {0, 1, 2, 3, 4}) {
    for (const size_t inputs : {0, 1, 2, 3, 6}) {
      for (const bool transposed : {false, true}) {
        CAPTURE(tensors, inputs, transposed);
        const Sample sample = pairing(tensors, inputs, transposed);
        check_one_dispatch(device, sample);
        check_one_dispatch_an_op(device, sample);
      }
    }
  }
}

TEST_CASE("some pairings are one dispatch on the drivers too") {
  size_t turn = 0;
  for (const char* id : {"vulkan", "vulkan:portable", "cuda-sim"}) {
    const std::optional<Device> device = testing::try_open(id);
    ++turn;
    if (!device) continue;
    INFO(id);
    check_one_dispatch(*device, pairing(4, 6, turn % 2 == 0));
    check_one_dispatch(*device, pairing(turn, turn - 1, turn % 2 != 0));
  }
}

TEST_CASE("a value that has a second user, or is an output, is still right") {
  const auto graph = [](const std::string& outputs, const std::string& more) {
    return Sample("graph g(x: f16[m,64], w: const q4_0[24,64], b: f16[24]) -> (" + outputs + R"() {
      d = quant.dequantize(w)
      h = linalg.matmul(x, d, transpose_b=true)
      s = math.add(h, b)
      y = math.silu(s)
    )" + more + "}");
  };
  for (const char* id : {"reference", "reference:sm_80", "vulkan"}) {
    const std::optional<Device> device = testing::try_open(id);
    if (!device) continue;
    INFO(id);
    CHECK(graph("y, d", "").passes(*device).compared == 2);
    CHECK(graph("y, h, s", "").passes(*device).compared == 3);
    CHECK(graph("y, h, s", "").bind(*device, "default").commands.size() == 1);
    graph("z", "z = math.mul(y, h)\n").passes(*device);
    graph("y, z", "z = nn.softmax(h)\n").passes(*device);
    graph("z", "z = linalg.matmul(y, d)\n").passes(*device);
  }
}
