#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

const std::string kLayer =
    R"(graph layer(x: f32[m<=8,64], w: const q4_0[32,64], b: const f32[32]) -> (y) {
  c = const quant.quantize(b, format=q8s/row)
  fused {
    d = quant.dequantize(w)
    h = nn.linear(x, d, bias=c, residual=-0.5, activation=relu)
  }
  y = nn.softmax(h, axis=-1)
}
)";

void check_refused(const std::string& text, const std::vector<std::string>& parts) {
  INFO(text);
  check_error([&] { parse_graph(text, ops(), "g.hd"); }, parts);
}

std::string with_body(const std::string& body) {
  return "graph g(x: f32[2,4], w: const f32[4,4]) -> (y) {\n" + body + "\n}\n";
}

}  // namespace

TEST_CASE("a graph's text reads back, however it is laid out") {
  CHECK(tidy(kLayer) == kLayer);
  CHECK(tidy("\xef\xbb\xbf# größe\r\nheddle 1\r\n\r\ngraph layer(\r\n\tx : f32[m<=8,64], # rows\r\n"
             "w:const q4_0[32,64],\r\nb: const f32[32],\r\n)\r\n->(y)\r\n{\r\n"
             "c=const quant.quantize(x = b, format=\"q8s/row\")\r\n\r\n"
             "fused { d = quant.dequantize(w)\r\n"
             "h = nn.linear(activation=relu, x, d,\r\n c, -5e-1) }\r\n"
             "y = nn.softmax(h,axis=-1) }") == kLayer);
}

TEST_CASE("the builder makes what the text says, and gives each value's type") {
  GraphBuilder builder(ops(), "two words");
  const auto x = builder.input("x", "f16[m,64]");
  const auto w = builder.input("w", "q4_0[32,64]", Graph::Kind::constant);
  const auto h = builder.call("nn.linear", {x, w, {"residual", 2}});
  CHECK(to_string(h.type) == "f16[m,32]");
  check_error([&] { builder.call("nn.linear", {h, w}); }, {"nn.linear", "'w' is q4_0[32,64]"});
  const auto y = builder.call("nn.softmax", {h}, {{"dtype", "f32"}}, "y");
  const std::string text = R"(graph "two words"(x: f16[m,64], w: const q4_0[32,64]) -> (y) {
  linear.1 = nn.linear(x, w, residual=2)
  y = nn.softmax(linear.1, dtype=f32)
}
)";
  CHECK(to_text(builder.finish({y}), ops()) == text);
  CHECK(tidy(text) == text);
}

TEST_CASE("a bad graph is refused with the place and the cause") {
  check_refused("", {"g.hd:1:1", "expected 'graph'"});
  check_refused("heddle 2\n" + kLayer, {"version 2"});
  check_refused(kLayer + "more", {"g.hd:9:1", "the end of the file"});
  check_refused(kLayer.substr(0, kLayer.size() - 2), {"'}'", "the end of the file"});
  check_refused("graph g(x: f33[2]) -> (x) {}", {"g.hd:1:12", "f33"});
  check_refused("graph g(x: f32[2], x: f32[2]) -> (x) {}", {"'x' is defined twice"});
  check_refused("graph g(inf: f32[2]) -> () {}", {"'inf' cannot name a value"});
  check_refused("graph g(x: f32[2]) -> (x, x) {}", {"'x' is an output twice"});
  check_refused(with_body("z = nn.softmax(x)"), {"the output 'y' is never defined"});
  check_refused(with_body("y = nn.sofmax(x)"), {"g.hd:2:5", "nn.softmax"});
  check_refused(with_body("y = nn.softmax(z)"), {"g.hd:2:16", "there is no value 'z'"});
  check_refused(with_body("y = nn.softmax(y)"), {"there is no value 'y'"});
  check_refused(with_body("y = nn.softmax(x, w)"), {"at most 1"});
  check_refused(with_body("y = nn.softmax(x, x=w)"), {"'x' is given twice"});
  check_refused(with_body("y = nn.softmax(x, axes=1)"), {"g.hd:2:19", "axis"});
  check_refused(with_body("y = nn.softmax(x, axis=)"), {"the attribute's value"});
  check_refused(with_body("y, z = nn.softmax(x)"), {"as many names"});
  check_refused(with_body("y = nn.linear(w, x, x)"), {"g.hd:2:1", "at 'y'", "'bias' is f32[2,4]"});
  check_refused(with_body("y = const nn.softmax(x)"), {"it is const, and 'x' is not"});
  check_refused(with_body("fused {\nh = nn.softmax(x)\ny = nn.softmax(h)\n}"),
                {"'h' and 'y' both have kernels of their own"});
  check_refused(with_body("fused {\nfused {\n}\n}"), {"cannot hold another"});
}

TEST_CASE("a drawing has each node, edge and block, and keeps names as text") {
  Graph graph = parse_graph(kLayer, ops());
  graph.name = "a\" -> \\N &lt;\n";
  const std::string dot = to_dot(graph, ops());
  CHECK(dot.starts_with(R"(digraph "a\" -> \\N &amp;lt; " {)"));
  CHECK(occurrences(dot, "subgraph cluster") == 1);
  CHECK(occurrences(dot, R"(n1 -> n2 [label="f32[32,64]"];)") == 1);
  CHECK(occurrences(dot, R"("in x" -> n2)") == 1);
  CHECK(occurrences(dot, R"(n3 -> "out y" [label="f32[m<=8,32]"];)") == 1);
}
