// Compiled graphs: memory, views, named dimensions, constants and state.
#include "graphs.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

Tensor counting(const Device& device, const std::string& type, double from = 0) {
  const TensorType parsed = parse_type(type);
  return Tensor::upload(device,
                        data::by_index([from](int64_t i) { return from + double(i); })(parsed, 0));
}

CompiledGraph compiled(const Device& device, const std::string& text,
                       const std::string& pass = "default") {
  return {device, ops(), parse_graph(text, ops()), {.passes = {pass}}};
}

using Values = std::vector<double>;

/// `my.add_to` adds `x` to `total` in place.
Registry with_update() {
  Registry registry = builtin_ops();
  registry.add(
      {.id = "my.add_to",
       .inputs = {{"total"}, {"x", "", false, Reads::few_times}},
       .outputs = {"total"},
       .infer = [](const OpCall& call) { return std::vector{call.input("total")}; },
       .build =
           [](const BuildContext& context) {
             Builder builder("my.add_to");
             const Source x = context.source(builder, "x");
             const Source sum =
                 context.source(builder, "total").map(f32, [x](Expr old, const Coords& at) {
                   return old + x.at(at);
                 });
             copy(sum, context.sink(builder, "total"));
             return std::vector{builder.finish()};
           }});
  return registry;
}

}  // namespace

TEST_CASE("temporaries share memory, and a recording replays on new contents") {
  on_each_device([](const Device& device) {
    const Tensor x = counting(device, "f32[4]");
    const BoundGraph bound = compiled(device, R"(graph g(x: f32[4]) -> (y) {
      a = math.add(x, x)
      b = math.add(a, a)
      c = math.add(b, b)
      d = math.add(c, c)
      y = math.add(d, a)
    })",
                                      "none")
                                 .bind({{"x", x}});
    CHECK(bound.commands.size() == 5);
    CHECK(bound.peak_bytes == 3 * 16);
    const Recording recording = device.record(bound.commands);
    device.submit(recording);
    CHECK(bound.outputs.at("y").download(device).values() == Values{0, 18, 36, 54});
    device.write(x.planes()[0].buffer, data::values({1, 1, 0, -1})(x.type(), 0).planes()[0].span());
    device.submit(recording);
    CHECK(bound.outputs.at("y").download(device).values() == Values{18, 18, 0, -18});
  });
}

TEST_CASE("views cost no dispatch, unless the caller brings the output") {
  const Device device = Device::open("reference");
  const CompiledGraph graph = compiled(device, R"(graph g(x: f32[12]) -> (y) {
    a = tensor.reshape(x, shape=2x3x2)
    b = tensor.transpose(a, order=1x0x2)
    c = tensor.slice(b, axis=0, start=1)
    d = math.add(c, 100)
    y = tensor.reshape(d, shape=-1)
  })",
                                       "none");
  const Named<Tensor> inputs = {{"x", counting(device, "f32[12]")}};
  const Values expected = {102, 103, 108, 109, 104, 105, 110, 111};
  CHECK(graph.bind(inputs).commands.size() == 1);
  CHECK(graph.bind(inputs).peak_bytes == 0);
  CHECK(graph(inputs).at("y").download(device).values() == expected);

  const Tensor own = counting(device, "f32[8]");
  const BoundGraph bound = graph.bind(inputs, {{"y", own}});
  CHECK(bound.commands.size() == 2);
  device.submit(bound.commands);
  CHECK(own.download(device).values() == expected);
}

TEST_CASE("with bounded names, binding compiles and allocates nothing") {
  const Device device = Device::open("reference:sm_80");
  const CompiledGraph graph = compiled(device, R"(graph g(x: f32[m<=20,8], w: f32[6,4]) -> (y) {
    halves = tensor.reshape(x, shape=-1x4)
    h = nn.linear(halves, w)
    joined = tensor.reshape(h, shape=-1x12)
    s = math.sum(joined)
    y = math.add(s, 1)
  })");
  const Tensor x = counting(device, "f32[20,8]");
  const Tensor w =
      Tensor::upload(device, HostTensor::from_values(parse_type("f32[6,4]"), Values(24, 1)));
  const Tensor y = counting(device, "f32[20,1]");
  const DeviceStats before = device.stats();
  for (const int64_t rows : {1, 20, 3, 0, 17}) {
    const BoundGraph bound =
        graph.bind({{"x", x.slice(0, 0, rows)}, {"w", w}}, {{"y", y.slice(0, 0, rows)}});
    CHECK(bound.commands.size() == (rows == 0 ? 0 : 2));
    device.submit(bound.commands);
    Values expected;
    for (int64_t row = 0; row < rows; ++row) expected.push_back(double(6 * (64 * row + 28) + 1));
    CHECK(bound.outputs.at("y").download(device).values() == expected);
  }
  CHECK(device.stats().compiles == before.compiles);
  CHECK(device.stats().allocations == before.allocations);
}

TEST_CASE("sizes that ops derive from one name do not get mixed up") {
  const GraphRun run(Device::open("reference"), R"(graph g(x: f32[1,1,n], w: f32[1,1,3]) -> (a, b) {
    a = nn.conv1d(x, w)
    b = nn.conv1d(x, w, stride=2)
  })",
                     {"default"}, {{"x", HostTensor::random(parse_type("f32[1,1,9]"), 1)}});
  CHECK(run.outputs.at("a").size() == 7);
  CHECK(run.outputs.at("b").size() == 4);
}

TEST_CASE("graphs share constants and what they make of them, and keep only what they read") {
  const Device device = Device::open("reference");
  const auto text = [](const std::string& rows) {
    return "graph g(x: f32[" + rows + R"(,64], w: const f32[n,64]) -> (y) {
      half = math.mul(w, 0.5)
      q = quant.quantize(half, format=q8_0)
      y = nn.linear(x, q)
    })";
  };
  Constants constants(device);
  constants.add("w", HostTensor::random(parse_type("f32[16,64]"), 1));
  const CompiledGraph first(constants, ops(), parse_graph(text("1"), ops()));
  const CompiledGraph second(constants, ops(), parse_graph(text("9"), ops()));
  CHECK(second.constant_bytes() == 16 * 2 * 34);
  CHECK(device.stats().allocated_bytes == second.constant_bytes());
  CHECK(first.bind({{"x", counting(device, "f32[1,64]")}}).commands.size() == 1);
  check_error([&] { constants.add("w", counting(device, "f32[1]")); },
              {"already is a constant 'w'"});
  check_error([&] { compiled(device, text("1")); }, {"the constant 'w' is not given"});
}

TEST_CASE("state is updated in the order of the nodes, whatever the passes do") {
  const Registry registry = with_update();
  const Graph graph = parse_graph(R"(graph g(s: state f32[2], x: f32[2]) -> (y, last) {
    seen = tensor.reshape(s, shape=1x2)
    before = math.mul(s, 10)
    twice = math.add(x, x)
    my.add_to(s, twice)
    after = math.mul(s, 10)
    own = math.add(s, 0)
    s = my.add_to(s, own)
    step = math.sub(after, before)
    y = math.add(step, seen)
    last = tensor.reshape(s, shape=2)
  })",
                                  registry);
  const Device device = Device::open("reference");
  for (const std::string pass : {"none", "default"}) {
    INFO(pass);
    const CompiledGraph counter(device, registry, graph, {.passes = {pass}});
    const Named<Tensor> inputs = {{"s", counting(device, "f32[2]", 5)},
                                  {"x", counting(device, "f32[2]", 1)}};
    const Named<Tensor> first = counter(inputs);
    const Named<Tensor> second = counter(inputs);
    CHECK(first.at("y").download(device).values() == Values{25, 46});
    CHECK(first.at("last").download(device).values() == Values{14, 20});
    CHECK(second.at("y").download(device).values() == Values{34, 60});
    CHECK(inputs.at("s").download(device).values() == Values{32, 48});
    check_error([&] { counter({{"s", inputs.at("s")}, {"x", inputs.at("s")}}); }, {"overlaps"});
  }
  check_error([&] { parse_graph("graph g(x: f32[2]) -> () { my.add_to(x, x) }", registry); },
              {"must be a state input"});
}

TEST_CASE("a call with the wrong tensors is refused") {
  const Device device = Device::open("reference");
  const CompiledGraph graph =
      compiled(device, "graph g(a: f32[m<=4], b: f32[m]) -> (y) { y = math.add(a, b) }");
  const Tensor two = counting(device, "f32[2]");
  const Tensor five = counting(device, "f32[5]");
  check_error([&] { graph({{"a", two}}); }, {"graph g", "the input 'b' is not given"});
  check_error([&] { graph({{"a", two}, {"b", two}, {"c", two}}); }, {"no input 'c'"});
  check_error([&] { graph({{"a", five}, {"b", five}}); }, {"f32[m<=4]"});
  check_error([&] { graph({{"a", two}, {"b", five.slice(0, 0, 3)}}); }, {"'m'", "is 2 elsewhere"});
  check_error([&] { graph.bind({{"a", two}, {"b", two}}, {{"y", two}}); }, {"overlaps"});
  check_error([&] { graph.bind({{"a", two}, {"b", two}}, {{"y", five}}); }, {"must be f32[2]"});
  check_error([&] { graph.bind({{"a", two}, {"b", two}}, {{"z", five}}); }, {"no output 'z'"});
}
