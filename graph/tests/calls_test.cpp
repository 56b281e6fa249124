// Nested calls, `let`, and graphs that call graphs.
#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

const std::string kCalledTwice = R"(let width = 8
let inner = 2 * width + 4
graph layer(x: f32[n,width], up: const f32[inner,width], down: const f32[width,inner]) -> (y) {
  y = nn.linear(math.relu(nn.linear(x, up)), down)
}
graph model(x: f32[m,width]) -> (y) {
  y = layer(layer(x, scope=first), scope=second)
}
)";

std::vector<std::string> inputs_of(const Graph& graph) {
  std::vector<std::string> all;
  for (const Graph::Input& input : graph.inputs)
    all.push_back(input.name + ": " + to_string(input.type));
  return all;
}

}  // namespace

TEST_CASE("a called graph's weights become its caller's, under its scope") {
  CHECK(inputs_of(parse_graph(kCalledTwice, ops())) ==
        std::vector<std::string>{"x: f32[m,8]", "first.up: f32[20,8]", "first.down: f32[8,20]",
                                 "second.up: f32[20,8]", "second.down: f32[8,20]"});
  CHECK(inputs_of(parse_graph(kCalledTwice, ops(), "g.hd", {{"width", "3"}}))[1] ==
        "first.up: f32[10,3]");
  CHECK(tidy(tidy(kCalledTwice)) == tidy(kCalledTwice));
}

TEST_CASE("calls give what the nodes give when they are written out") {
  const std::string flat =
      R"(graph model(x: f32[m,8], a: const f32[20,8], b: const f32[8,20], c: const f32[20,8], d: const f32[8,20]) -> (y) {
    p = nn.linear(x, a)
    q = math.relu(p)
    r = nn.linear(q, b)
    s = nn.linear(r, c)
    t = math.relu(s)
    y = nn.linear(t, d)
  })";
  const Device device = Device::open("reference");
  const Named<HostTensor> x = {{"x", HostTensor::random(parse_type("f32[3,8]"), 9)}};
  CHECK(GraphRun(device, kCalledTwice, {"default"}, x).outputs ==
        GraphRun(device, flat, {"default"}, x).outputs);
}

TEST_CASE("a bad call names the graph and the cause") {
  const std::string half = "graph half(x: f32[n,4]) -> (y) {\n y = math.mul(x, 0.5)\n}\n";
  const auto refused = [&](const std::string& body, const std::vector<std::string>& parts) {
    INFO(body);
    check_error(
        [&] {
          parse_graph(half + "graph g(x: f32[2,4], z: f32[2,5]) -> (y) {\n" + body + "\n}", ops(),
                      "g.hd");
        },
        parts);
  };
  refused("y = half(z)", {"g.hd:5", "half", "f32[2,5]"});
  refused("y = half()", {"g.hd:5", "half", "'x'"});
  refused("y = half(x, x)", {"g.hd:5", "half"});
  refused("y = g(x, z)", {"g.hd:5", "'g'"});
  std::string deep = "x";
  for (int i = 0; i < 2000; ++i) deep.insert(0, "math.neg(").push_back(')');
  refused("y = " + deep, {"g.hd:5", "deep"});
  check_error([] { parse_graph(kCalledTwice, ops(), "g.hd", {{"widht", "3"}}); }, {"widht"});
}

TEST_CASE("concat takes any number of operands") {
  std::string operands = "x";
  for (int i = 1; i < 70; ++i) operands += ", math.add(x, " + std::to_string(i) + ")";
  const GraphRun run(Device::open("reference"),
                     "graph g(x: i32[1]) -> (y) {\ny = tensor.concat(" + operands + ")\n}");
  const std::vector<double>& y = run.outputs.at("y");
  REQUIRE(y.size() == 70);
  for (size_t i = 0; i < y.size(); ++i) CHECK(y[i] == y[0] + double(i));
}

TEST_CASE("a long concat rounds to the type of its first operand, and to no other") {
  const GraphRun run(Device::open("reference"),
                     "graph g(a: f32[1], h: f16[1], b: f32[1]) -> (y) {\ny = tensor.concat(a, a, "
                     "a, a, a, a, a, a, h, b)\n}",
                     {"none"});
  CHECK(run.outputs.at("y").back() == run.inputs.at("b").values()[0]);
}

TEST_CASE("a list's names may have an x in them") {
  const std::string text = R"(graph heads(x: f32[n,8]) -> (y) {
    y = tensor.pad(tensor.reshape(x, shape=[n,2,4]), before=[n,0,0])
  }
  graph g(x: f32[ctx,8]) -> (y) {
    y = tensor.reshape(heads(x), shape=[-1,8])
  })";
  const Named<HostTensor> x = {{"x", HostTensor::random(parse_type("f32[3,8]"), 9)}};
  CHECK(GraphRun(Device::open("reference"), tidy(text), {"default"}, x).outputs.at("y").size() ==
        48);
  check_error([] { parse_graph("let a = 8\nlet b = a - 2\n", ops()); }, {"only + and *"});
}
