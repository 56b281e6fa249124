#include "graphs.hpp"
#include "heddle/conformance/check_graph.hpp"

using namespace heddle;

TEST_CASE("sizes derived from a name reach the kernels, fused or not") {
  const std::string text = R"(graph g(x: f32[m<=5,6]) -> (y) {
    fours = tensor.reshape(x, shape=-1x4)
    positive = math.relu(fours)
    back = tensor.reshape(positive, shape=mx6)
    added = math.add(back, x)
    both = tensor.concat(added, x)
    last = tensor.slice(both, start=-3)
    y = math.sum(last)
  })";
  const HostTensor x =
      data::by_index([](int64_t i) { return double(i - 8); })(parse_type("f32[2,6]"), 0);
  testing::on_each_device([&](const Device& device) {
    for (const char* passes : {"none", "default"}) {
      INFO(passes);
      CHECK(testing::GraphRun(device, text, {passes}, {{"x", x}}).outputs.at("y") ==
            std::vector<double>{9, -33, 3});
    }
  });
}

TEST_CASE("[b,s,8] is flattened and restored, and a slice stops at a named size") {
  const std::string text = R"(graph g(x: f32[b,s<=8,8], table: f32[16,8], all: f32[n]) -> (y, z) {
    rows = tensor.reshape(x, shape=-1x8)
    soft = nn.softmax(rows)
    back = tensor.reshape(soft, shape=bxsx8)
    first = tensor.slice(table, stop=s)
    y = math.add(back, first)
    z = tensor.slice(all, start=b, stop=s)
  })";
  const auto index = data::by_index([](int64_t i) { return double(i); });
  const Named<HostTensor> inputs = {{"x", data::uniform(1, 1)(parse_type("f32[2,3,8]"), 0)},
                                    {"table", index(parse_type("f32[16,8]"), 0)},
                                    {"all", index(parse_type("f32[5]"), 0)}};
  const Graph graph = parse_graph(text, testing::ops());
  CHECK(to_string(Types(graph, testing::ops())["y"].type) == "f32[b,s<=8,8]");
  std::vector<double> expected;
  for (int i = 0; i < 48; ++i) expected.push_back(i % 24 + 0.125);
  testing::on_each_device([&](const Device& device) {
    for (const char* passes : {"none", "default"}) {
      INFO(passes);
      const testing::GraphRun run(device, text, {passes}, inputs);
      CHECK(run.outputs.at("y") == expected);
      CHECK(run.outputs.at("z") == std::vector<double>{2});
      CHECK(check_graph(device, testing::ops(), graph, inputs, {passes}).failure.empty());
    }
  });
}

TEST_CASE("a constant gives its value to a name in an attribute") {
  const testing::GraphRun run(
      Device::open("reference"),
      "graph g(x: f32[6], w: const f32[n]) -> (y) { y = tensor.slice(x, stop=n) }", {"default"},
      {{"x", data::values({1, 2, 3, 4, 5, 6})(parse_type("f32[6]"), 0)},
       {"w", HostTensor::random(parse_type("f32[2]"), 1)}});
  CHECK(run.outputs.at("y") == std::vector<double>{1, 2});
}

TEST_CASE("an attribute's size may be an expression") {
  const auto graph_with = [](const std::string& size) {
    return "graph g(x: f32[m], w: const f32[n]) -> (y) { y = math.neg(tensor.slice(x, stop=\"" +
           size + "\")) }";
  };
  const Named<HostTensor> inputs = {{"x", data::values({1, 2, 3, 4, 5})(parse_type("f32[5]"), 0)},
                                    {"w", HostTensor::random(parse_type("f32[2]"), 1)}};
  for (const auto& [size, length] :
       {std::pair{"(m - n)", 3}, {"(1+m//n*2%3)", 2}, {"((n-m)+1)", 1}}) {
    for (const char* passes : {"none", "default"}) {
      const testing::GraphRun run(Device::open("reference"), graph_with(size), {passes}, inputs);
      CHECK(std::ssize(run.outputs.at("y")) == length);
      CHECK(run.outputs.at("y").back() == -length);
    }
  }
  testing::check_error([&] { parse_graph(graph_with("(m+k)"), testing::ops()); }, {"named 'k'"});
  testing::check_error([&] { parse_graph(graph_with("(m/2)"), testing::ops()); }, {"not a size"});
}

TEST_CASE("fixing a name changes the meaning of no shape") {
  const Device device = Device::open("reference");
  const auto type_of = [&](const char* inputs, const char* shape, const char* x) {
    const Graph graph = parse_graph(std::string("graph g(") + inputs +
                                        ") -> (y) { y = tensor.reshape(x, shape=" + shape + ") }",
                                    testing::ops());
    Constants constants(device);
    constants.add("w", HostTensor::random(parse_type("f32[2]"), 1));
    const CompiledGraph compiled(constants, testing::ops(), graph);
    const std::string saved = to_text(compiled.graph(), testing::ops());
    CHECK(to_text(parse_graph(saved, testing::ops()), testing::ops()) == saved);
    return to_string(compiled({{"x", Tensor::allocate(device, parse_type(x))}}).at("y").type());
  };
  CHECK(type_of("x: f32[b,max_n,6], w: const f32[b]", "bx_x-1x3", "f32[2,5,6]") == "f32[2,5,2,3]");
  CHECK(type_of("x: f32[1,8], w: const f32[m]", "mx2x4", "f32[1,8]") == "f32[1,2,4]");
}

TEST_CASE("a slice of a constant at a named size is made in each call") {
  const char* text = R"(graph g(x: f32[s<=4], table: const f32[4]) -> (y) {
    first = tensor.slice(table, stop=s)
    y = math.add(x, first)
  })";
  const testing::GraphRun run(Device::open("reference"), text, {"default"},
                              {{"x", data::values({10, 20})(parse_type("f32[2]"), 0)},
                               {"table", data::values({1, 2, 3, 4})(parse_type("f32[4]"), 0)}});
  CHECK(run.outputs.at("y") == std::vector<double>{11, 22});
}

TEST_CASE("axes of a strided input that have no gap between them are joined with no copy") {
  const Device device = Device::open("reference");
  const CompiledGraph graph(device, testing::ops(),
                            parse_graph(R"(graph g(x: f32[b,s,2]) -> (y) {
    rows = tensor.reshape(x, shape=-1x2)
    y = math.sum(rows)
  })",
                                        testing::ops()),
                            {.passes = {"none"}});
  const auto index = data::by_index([](int64_t i) { return double(i); });
  const Tensor whole = Tensor::upload(device, index(parse_type("f32[2,3,4]"), 0));
  const Tensor columns = whole.slice(2, 0, 2);
  CHECK(graph.bind({{"x", columns}}).commands.size() == 1);
  CHECK(graph({{"x", columns}}).at("y").download(device).values() ==
        std::vector<double>{1, 9, 17, 25, 33, 41});
  CHECK(graph({{"x", columns.slice(1, 0, 2)}}).at("y").download(device).values() ==
        std::vector<double>{1, 9, 25, 33});
}

TEST_CASE("a kernel never counts past 2^32 values in 32 bits") {
  const Device device = Device::open("reference");
  const auto index = data::by_index([](int64_t i) { return double(i); });
  const auto last_of = [&](const std::string& m, const std::string& n, const std::string& shape) {
    const std::string text = "graph g(a: f32[" + m + ",1], b: f32[1," + n + R"(]) -> (y) {
      fused {
        sum = math.sub(a, b)
        other = tensor.reshape(sum, shape=)" +
                             shape + R"()
        y = tensor.slice(other, start=-1)
      }
    })";
    return testing::GraphRun(device, text, {"none"},
                             {{"a", index(parse_type("f32[70000,1]"), 0)},
                              {"b", index(parse_type("f32[1,70000]"), 0)}})
        .outputs.at("y");
  };
  CHECK(last_of("70000", "70000", "-1x7") == std::vector<double>{6, 5, 4, 3, 2, 1, 0});
  testing::check_error([&] { last_of("m<=70000", "n<=70000", "-1x7"); }, {"2^32 values"});
  testing::check_error([&] { last_of("m", "70000", "-1x7"); }, {"'sum'", "2^32 values"},
                       ErrorKind::unsupported);
}

TEST_CASE("a view with gaps may be empty at one size and not at another") {
  const std::string text = R"(graph g(x: f32[m,4], more: f32[1,2]) -> (y) {
    right = tensor.slice(x, axis=1, start=2)
    y = tensor.concat(right, more)
  })";
  const auto index = data::by_index([](int64_t i) { return double(i); });
  testing::on_each_device([&](const Device& device) {
    const auto joined = [&](const char* type) {
      return testing::GraphRun(
                 device, text, {"none"},
                 {{"x", index(parse_type(type), 0)}, {"more", index(parse_type("f32[1,2]"), 0)}})
          .outputs.at("y");
    };
    CHECK(joined("f32[0,4]") == std::vector<double>{0, 1});
    CHECK(joined("f32[2,4]") == std::vector<double>{2, 3, 6, 7, 0, 1});
  });
}

TEST_CASE("an op that states no constraints is asked again, and may make up a name") {
  Registry registry = builtin_ops();
  OpEntry half = registry.find("math.relu");
  half.id = "my.half";
  half.infer = [](const OpCall& call) {
    const Dim& size = call.input("x").dim(0);
    if (size.is_named()) return std::vector<TensorType>{{f32, {Dim::named("half_" + size.name)}}};
    if (size.size % 2 != 0) throw Error(ErrorKind::input, "it takes pairs");
    return std::vector<TensorType>{{f32, {size.size / 2}}};
  };
  half.value = {};
  half.build = [](const BuildContext& context) {
    Builder builder("my.half");
    const Sink y = context.sink(builder);
    copy(context.source(builder, "x")
             .view(
                 y.shape(), [](const Coords& at) { return at; }, false),
         y);
    return std::vector{builder.finish()};
  };
  registry.add(half);
  const Device device = Device::open("reference");
  const CompiledGraph graph(device, registry,
                            parse_graph(R"(graph g(x: f32[n]) -> (y) {
    h = my.half(x)
    y = tensor.concat(h, h)
  })",
                                        registry));
  const Tensor x = Tensor::upload(device, data::values({1, 2, 3, 4})(parse_type("f32[4]"), 0));
  CHECK(graph({{"x", x}}).at("y").download(device).values() == std::vector<double>{1, 2, 1, 2});
  testing::check_error([&] { graph({{"x", x.slice(0, 0, 3)}}); }, {"at 'h'", "it takes pairs"});
}

TEST_CASE("a value that is longer than its op's output writes nothing past it") {
  OpEntry op = testing::ops().find("math.relu");
  op.infer = [](const OpCall& call, Constraints&) {
    return std::vector<TensorType>{{f32, {call.input("x").dim(0) - 1}}};
  };
  const Device device = Device::open("reference");
  const auto compiled = [&](const char* type) {
    return CompiledOp(device, op, op.resolve({{"x", parse_type(type)}}, {}));
  };
  testing::check_error([&] { compiled("f32[3]"); },
                       {"`value` gave axis 0 a size of 3, and `infer` 2"});
  const Tensor x = Tensor::upload(device, data::values({1, -2, 3})(parse_type("f32[3]"), 0));
  CHECK(compiled("f32[n]")({{"x", x}})[0].download(device).values() == std::vector<double>{1, 0});
}

TEST_CASE("one op's output type can be another's input type") {
  const Device device = Device::open("reference");
  const OpEntry& concat = testing::ops().find("tensor.concat");
  const TensorType m = parse_type("f32[m]"), n = parse_type("f32[n]");
  const TensorType sum = concat.resolve({{"a", m}, {"b", n}}, {}).outputs[0];
  const Tensor x = Tensor::upload(device, data::values({1, 2, 3})(parse_type("f32[3]"), 0));
  const CompiledOp more(device, concat, concat.resolve({{"a", sum}, {"b", m}}, {}));
  CHECK(more({{"a", x}, {"b", x.slice(0, 0, 1)}})[0].download(device).values() ==
        std::vector<double>{1, 2, 3, 1});
  const CompiledOp twice(device, concat,
                         concat.resolve({{"a", {f32, {m.dim(0) * 2}}}, {"b", m}}, {}));
  CHECK_NOTHROW(twice({{"a", x.slice(0, 0, 2)}, {"b", x.slice(0, 0, 1)}}));
  testing::check_error([&] { twice({{"a", x}, {"b", x.slice(0, 0, 1)}}); }, {"'m*2'", "is 2"});
}
