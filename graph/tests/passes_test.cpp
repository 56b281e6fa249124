// The pass manager, and the passes that only tidy.
#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

const std::string kTwice = R"(graph g(x: f32[4]) -> (y) {
  a = math.relu(x)
  y = math.exp(a)
}
)";

/// A user's analysis, which knows the graph as it was.
struct FirstOp {
  static constexpr std::string_view kName = "first op";
  FirstOp(const Graph& graph, const Registry&) : id(graph.nodes[0].op) {}
  std::string id;
};

Pass replace_first(std::string name, std::vector<std::string> invalidates) {
  return {std::move(name),
          "Replaces the first op",
          [](Graph& graph, PassContext& context) {
            context.explain(context.analysis<FirstOp>().id);
            const std::string& op = context.options.text("op");
            return std::exchange(graph.nodes[0].op, op) != op;
          },
          {{"op", "the new op", "math.tanh"}},
          std::move(invalidates)};
}

}  // namespace

TEST_CASE("a user's pass gets its options, and analyses are kept until they are invalidated") {
  PassManager manager(ops());
  manager.add(replace_first("keeps", {}));
  manager.add(replace_first("drops", {"first op"}));
  Graph graph = parse_graph(kTwice, ops());
  std::string seen;
  for (const PassReport& report :
       manager.run(graph, {"keeps", "drops", "drops:op=math.silu", "none", "keeps"}))
    seen += report.name + (report.changed ? "+" : "-") + report.notes.at(0) + " ";
  CHECK(seen == "keeps+math.relu drops-math.relu drops+math.relu keeps+math.silu ");
  check_error([&] { manager.add(replace_first("cse", {})); }, {"already is a pass 'cse'"});
}

TEST_CASE("a pass that breaks the graph is named, and the graph is left as it was") {
  PassManager manager(ops());
  manager.add(replace_first("mine", {}));
  Graph graph = parse_graph(kTwice, ops());
  const auto run = [&](const std::string& step) {
    return [&, step] { manager.run(graph, {"default", step}); };
  };
  check_error(run("mine:op=quant.dequantize"), {"mine: it broke the graph", "at 'a'"});
  check_error(run("mine:po=1"), {"no option 'po'", "op"});
  check_error(run("mine:op=a,op=b"), {"given twice"});
  check_error(run("dce:all"), {"dce takes no options"});
  check_error(run("fold-constant"), {"fold-constants"});
  CHECK(to_text(graph, ops()) == kTwice);
}

TEST_CASE("cse merges equal nodes, and keeps the outputs' names") {
  CHECK(rewritten(R"(graph g(x: f32[2,4]) -> (y, z, same) {
    a = nn.softmax(x)
    b = nn.softmax(x, axis=-1)
    other = nn.softmax(x, axis=0)
    c = math.mul(a, 2)
    y = math.mul(b, 2)
    same = math.mul(a, 2)
    minus_zero = math.mul(a, -0.0)
    zero = math.mul(a, 0)
    z = math.add(c, other)
  })",
                  "cse") == tidy(R"(graph g(x: f32[2,4]) -> (y, z, same) {
    a = nn.softmax(x)
    other = nn.softmax(x, axis=0)
    y = math.mul(a, 2)
    same = math.mul(a, 2)
    minus_zero = math.mul(a, -0.0)
    zero = math.mul(a, 0)
    z = math.add(y, other)
  })"));
}

TEST_CASE("dce removes what nothing depends on, in blocks too") {
  CHECK(rewritten(R"(graph g(x: f32[4], unused: f32[4]) -> (y) {
    a = math.exp(unused)
    b = math.exp(a)
    fused {
      c = math.relu(x)
      d = math.add(c, b)
      y = math.tanh(c)
    }
  })",
                  "dce") == tidy(R"(graph g(x: f32[4], unused: f32[4]) -> (y) {
    fused {
      c = math.relu(x)
      y = math.tanh(c)
    }
  })"));
}

TEST_CASE("fold-constants computes once, but never makes a constant larger") {
  const std::string inputs =
      "graph g(x: f32[8,64], w: const q4_0[8,64], h: const f16[64], r: const f32[8,1]) -> (y) {\n";
  const std::string larger = R"(
    d = quant.dequantize(w)
    wide = math.cast(h, dtype=f32)
    outer = math.mul(r, e)
    y = math.add(x, e)
  })";
  const std::string before = inputs + "s = math.mul(h, 2)\n e = math.exp(s)" + larger;
  CHECK(rewritten(before, "fold-constants") ==
        tidy(inputs + "s = const math.mul(h, 2)\n e = const math.exp(s)" + larger));
  CHECK(occurrences(explained(before, "fold-constants"),
                    "'d' is not folded: it would take 2048 bytes, not 288") == 1);
}

TEST_CASE("the default passes go round again where fusion opens the way for an earlier one") {
  rewritten(
      R"(graph g(w5: const f32[8], w6: const q8s/row[8,8], w7: const q4s/none[8,8])
      -> (sum.1, add.3, softmax.7, add.14, sub.16, add.18) {
    sum.1 = math.sum(w7)
    add.2 = math.add(sum.1, sum.1)
    add.3 = math.add(add.2, add.2)
    softmax.7 = nn.softmax(add.3)
    add.9 = math.add(w6, softmax.7)
    matmul.10 = linalg.matmul(add.9, add.9)
    linear.12 = nn.linear(matmul.10, matmul.10)
    add.14 = math.add(w5, add.9)
    softmax.15 = nn.softmax(linear.12)
    sub.16 = math.sub(w5, softmax.15)
    add.18 = math.add(sub.16, add.14)
  })",
      "default");
  rewritten(R"(graph g(w6: const q8s/row[8,8]) -> (amax.2) {
    dequantize.1 = quant.dequantize(w6)
    amax.2 = math.amax(dequantize.1)
  })",
            "default");
}
