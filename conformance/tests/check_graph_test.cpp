// The check of a graph must pass what is right, and name the node that is not.
#include <cmath>

#include "checked_graphs.hpp"

using namespace heddle;
using testing::builtins;
using testing::occurrences;
using testing::Sample;

namespace {

using Names = std::vector<std::string>;

/// With `test.double`, which should give 2x, and multiplies by `factor`.
Registry with_doubling(float factor, bool has_reference = true) {
  OpEntry op{
      .id = "test.double",
      .inputs = {{"x"}},
      .infer = [](const OpCall& call) { return std::vector{call.input("x")}; },
      .value =
          [factor](const Named<Source>& inputs, const Attributes&) {
            return inputs.at("x").map(
                f32, [factor](Expr x, const Coords&) { return cast(f32, x) * factor; });
          },
      .reference =
          [](const OpCall&, const Named<HostTensor>& inputs) {
            Expected y;
            for (const double x : inputs.at("x").values()) y.values.push_back(Estimate(x) * 2);
            return std::vector{y};
          },
  };
  if (!has_reference) op.reference = {};
  Registry registry = builtin_ops();
  registry.add(op);
  return registry;
}

constexpr const char* kDoubling = R"(
  graph g(x: f32[m,16], w: const f32[8,16], b: f32[8]) -> (y) {
    h = nn.linear(x, w)
    twice = test.double(h)
    s = math.add(twice, b)
    y = math.tanh(s)
  })";

/// With `test.accumulate`, which should add `x` to a state of 8 values, and adds it `times` over.
Registry with_accumulating(float times) {
  Registry registry = builtin_ops();
  registry.add({
      .id = "test.accumulate",
      .inputs = {{"total"}, {"x"}},
      .outputs = {"total"},
      .infer = [](const OpCall& call) { return std::vector{call.input("total")}; },
      .build =
          [times](const BuildContext& context) {
            Builder b("accumulate");
            const Source x = context.source(b, "x");
            const Memory total = context.planes(b, "total", Access::read_write)[0].memory;
            b.for_each(8, [&](Expr i) { total.store(i, total.load(i) + x.at({i}) * times); });
            return std::vector{b.finish()};
          },
      .reference =
          [](const OpCall&, const Named<HostTensor>& inputs) {
            const std::vector<double> x = inputs.at("x").values();
            Expected total;
            for (const double value : inputs.at("total").values())
              total.values.push_back(Estimate(value) + x[total.values.size()]);
            return std::vector{total};
          },
  });
  return registry;
}

constexpr const char* kAccumulating = R"(
  graph g(total: state f32[8], x: f32[8]) -> (before, between, after) {
    before = math.mul(total, 3)
    first = test.accumulate(total, x)
    between = math.mul(total, 3)
    second = test.accumulate(first, between)
    after = math.mul(first, 3)
  })";

/// The check of a graph against one that a pass has edited.
GraphCheck check_edited(const Sample& sample, const std::function<void(Graph&)>& edit) {
  PassManager manager(sample.registry);
  manager.add({"edit", "", [&](Graph& graph, PassContext&) {
                 edit(graph);
                 return true;
               }});
  Graph edited = sample.graph;
  manager.run(edited, {"edit", "default"});
  return check_graph(Device::open("reference"), sample.registry, sample.graph, edited,
                     sample.inputs);
}

}  // namespace

TEST_CASE("a right graph passes, and each value that is stored is compared") {
  const Registry registry = with_doubling(2);
  const Sample sample(kDoubling, {}, registry);
  testing::on_each_device([&](const Device& device) {
    CHECK(sample.passes(device).compared == 1);
    const GraphCheck apart = sample.passes(device, "none");
    CHECK(apart.compared == 4);
    CHECK(apart.max_error > 0);
    CHECK(apart.bound_used <= 1);
    CHECK(apart.unreferenced.empty());
  });
}

TEST_CASE("a kernel that is off by a thousandth is named, alone and in a fused block") {
  const Registry registry = with_doubling(2.002F);
  const Sample sample(kDoubling, {}, registry);
  const Device device = Device::open("reference");
  CHECK(sample.bind(device, "default").commands.size() == 1);
  for (const char* pass : {"none", "default"}) {
    const GraphCheck check = sample.check(device, pass);
    INFO(pass << ": " << check.failure);
    CHECK_FALSE(check.passed());
    CHECK(check.value == "twice");
    CHECK(occurrences(check.failure, "'twice' (test.double) differs") == 1);
  }
}

TEST_CASE("an op with no reference is reported, and with no golden vector proves nothing") {
  const Registry registry = with_doubling(2, false);
  const GraphCheck check =
      Sample(kDoubling, {}, registry).check(Device::open("reference:portable"));
  CHECK(check.failure.empty());
  CHECK(check.unreferenced == Names{"twice"});
  CHECK_FALSE(check.passed());
  CHECK(occurrences(check.inconclusive, "test.double has no host reference") == 1);
}

TEST_CASE("a pass that changes the meaning fails at the first stored value after it") {
  const Sample sample(R"(
    graph g(x: f32[4,8], b: f32[8]) -> (first, y) {
      first = math.exp(x)
      s = math.add(first, b)
      p = nn.softmax(s)
      y = linalg.matmul(p, x, transpose_b=true)
    })");
  CHECK(check_edited(sample, [](Graph&) {}).passed());
  const GraphCheck check =
      check_edited(sample, [](Graph& graph) { graph.nodes[2].attributes.set("axis", "0"); });
  CHECK(check.value == "p");
  CHECK(occurrences(check.failure, "Each op is right alone") == 1);

  const GraphCheck retyped =
      check_edited(sample, [](Graph& graph) { graph.nodes[3].attributes.set("dtype", "f16"); });
  CHECK(occurrences(retyped.failure, "'y' (linalg.matmul) is f16[4,4] on the device") == 1);
  const GraphCheck dropped = check_edited(sample, [](Graph& graph) { graph.outputs.pop_back(); });
  CHECK(occurrences(dropped.failure, "'y' (linalg.matmul) is no longer an output") == 1);
}

TEST_CASE("the host follows a pass that says that it changes the results") {
  const Sample sample("graph g(x: f32[8]) -> (y) {\n y = math.gelu(x)\n}");
  for (const bool keeps_results : {false, true}) {
    PassManager manager(builtins());
    manager.add({.name = "cheaper",
                 .run =
                     [](Graph& graph, PassContext&) {
                       return std::exchange(graph.nodes[0].op, "math.relu") != "math.relu";
                     },
                 .keeps_results = keeps_results});
    detail::Rewrite rewrite(sample.graph);
    rewrite.run(manager, "cheaper");
    CHECK(check_graph(Device::open("reference"), builtins(), rewrite.meaning, rewrite.result,
                      sample.inputs)
              .passed() != keeps_results);
  }
}

TEST_CASE("errors do not pile up along stored values") {
  std::string text = "graph g(v0: f16[2,16], w: f16[16,16]) -> (v40) {\n";
  for (int i = 0; i < 40; ++i) {
    text += "v" + std::to_string(i + 1) + " = linalg.matmul(v" + std::to_string(i) + ", w)\n";
  }
  const Sample sample(text + "}", {{"w", data::uniform(-0.43, 0.43)}});
  CHECK(sample.passes(Device::open("reference")).compared == 40);
}

TEST_CASE("a fused value may be rounded to its type, or not") {
  // `big` loses most of `x` in f16, and `y` shows whether it did.
  const Device device = Device::open("reference");
  for (const std::string outputs : {"(y)", "(y, big)"}) {
    const Sample sample("graph g(x: f16[64]) -> " + outputs +
                        "{\n big = math.add(x, 100)\n y = math.sub(big, 100)\n}");
    for (const char* pass : {"none", "default"}) sample.passes(device, pass);
    CHECK_FALSE(check_edited(sample, [](Graph& graph) {
                  graph.nodes[1].operands["b"].number = 100.25;
                }).passed());
  }
}

TEST_CASE("the errors of two operands may multiply") {
  // Without the rounding of `sum`, `lost` is 0. With it, it is all error.
  const Sample sample(R"(
    graph g(x: f16[64]) -> (y) {
      sum = math.add(x, 100)
      back = math.sub(sum, 100, dtype=f32)
      lost = math.sub(back, x)
      y = math.mul(lost, lost)
    })");
  // Under other names the values are hidden from the check, though each is rounded and stored.
  const Graph hidden = parse_graph(R"(
    graph g(x: f16[64]) -> (y) {
      a = math.add(x, 100)
      b = math.sub(a, 100, dtype=f32)
      c = math.sub(b, x)
      y = math.mul(c, c)
    })",
                                   builtins());
  const GraphCheck check =
      check_graph(Device::open("reference"), builtins(), sample.graph, hidden, sample.inputs);
  INFO(check.failure);
  CHECK(check.passed());
  CHECK(check.max_error > 1e-4);
}

TEST_CASE("masks, overflow and NaN are carried") {
  const auto hides = [](double entry) {
    return data::by_index([entry](int64_t i) { return i % 8 > i / 8 ? entry : 0; });
  };
  const Device device = Device::open("reference");
  for (const double entry : {-HUGE_VAL, -65504.0}) {
    const Sample sample(R"(
      graph g(x: f16[8,8], mask: f16[8,8]) -> (y) {
        scaled = math.mul(x, 3.3)
        shifted = math.sub(scaled, 16)
        masked = math.add(shifted, mask)
        y = nn.softmax(masked)
      })",
                        {{"mask", hides(entry)}});
    for (const char* pass : {"none", "default"}) sample.passes(device, pass);
  }
  Sample(R"(
    graph g(x: f32[64]) -> (y) {
      t = math.tanh(x)
      root = math.sqrt(t)
      y = math.add(root, 1)
    })")
      .passes(device);
}

TEST_CASE("a code or an integer may flip on a near tie, and no further") {
  // The product lies within its error of a tie, or of a whole number.
  const auto near = [](double offset) {
    return data::by_index([offset](int64_t i) { return (double(i) + offset) / 0.3; });
  };
  const Sample codes(R"(
    graph g(x: f16[64], scale: f32[1]) -> (y) {
      p = math.mul(x, 0.3)
      y = quant.quantize(p, scale, format=q8s)
    })",
                     {{"x", near(0.5)}, {"scale", data::values({1})}});
  const Sample integers(R"(
    graph g(x: f16[64]) -> (y) {
      p = math.mul(x, 0.3)
      whole = math.cast(p, dtype=i32)
      y = math.add(whole, 1)
    })",
                        {{"x", near(0)}});
  for (const Sample* sample : {&codes, &integers}) {
    // Renaming `p` hides it from the check, whether or not it is fused.
    const auto times = [](double factor) {
      return [factor](Graph& graph) {
        graph.nodes[0].results[0] = graph.nodes[1].operands["x"].value = "hidden";
        graph.nodes[0].operands["b"].number = factor;
      };
    };
    sample->passes(Device::open("reference"));
    CHECK(check_edited(*sample, times(0.3)).passed());
    CHECK(check_edited(*sample, times(0.32)).value == "y");
  }
}

TEST_CASE("constants that are computed once are compared") {
  const Registry registry = with_doubling(2.002F);
  const Sample sample(R"(
    graph g(x: f32[8], w: const f32[8]) -> (y) {
      twice = test.double(w)
      y = math.add(x, twice)
    })",
                      {}, registry);
  CHECK(sample.check(Device::open("reference")).value == "twice");
}

TEST_CASE("a state is followed through each update") {
  const Registry right = with_accumulating(1);
  const Sample sample(kAccumulating, {}, right);
  const Device device = Device::open("reference");
  CHECK(sample.passes(device, "none").compared == 5);
  sample.passes(device);

  const Registry wrong = with_accumulating(1.001F);
  CHECK(Sample(kAccumulating, {}, wrong).check(device).value == "first");

  const Sample last(R"(
    graph g(total: state f32[8], x: f32[8]) -> (y) {
      y = math.mul(total, 3)
      updated = test.accumulate(total, x)
    })",
                    {}, right);
  CHECK(check_edited(last, [](Graph& graph) { graph.nodes.pop_back(); }).value == "total");
}

TEST_CASE("a value that is right only in memory of its own fails") {
  // The kernel goes by what an earlier one left in its output.
  Registry registry = builtin_ops();
  OpEntry op = with_doubling(2).find("test.double");
  op.value = {};
  op.build = [](const BuildContext& context) {
    Builder b("stale");
    const Source x = context.source(b, "x");
    const Memory y = context.planes(b, "y", Access::read_write)[0].memory;
    b.for_each(8, [&](Expr i) { y.store(i, select(y.load(i) == 0.125F, 0.0F, x.at({i}) * 2)); });
    return std::vector{b.finish()};
  };
  registry.add(op);
  const std::optional<Device> device = testing::try_open("vulkan");
  if (!device) return;
  // `twice` takes the memory of `a`, which holds eighths.
  const Sample sample(R"(
    graph g(x: f32[8], b: f32[8]) -> (y) {
      a = nn.softmax(x)
      s = math.add(a, b)
      twice = test.double(s)
      y = math.add(twice, b)
    })",
                      {{"x", data::uniform(0, 0)}}, registry);
  const GraphCheck check = sample.check(*device, "none");
  CHECK(occurrences(check.failure, "'y' (math.add) is right only while") == 1);
}

TEST_CASE("an input that is missing or does not fit is an error") {
  Sample sample("graph g(x: f32[m,8]) -> (y) {\n y = math.exp(x)\n}");
  const Device device = Device::open("reference");
  sample.inputs.at("x") = HostTensor::random(parse_type("f32[8]"), 0);
  testing::check_error([&] { sample.check(device); }, {"'x' is f32[8]"});
  sample.inputs.clear();
  testing::check_error([&] { sample.check(device); }, {"'x' is not given"});
}
