// The caller's scratch memory.
#include "graphs.hpp"
#include "heddle/conformance/conformance.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Values = std::vector<double>;

Tensor filled(const Device& device, const std::string& type, double value) {
  const TensorType parsed = parse_type(type);
  return Tensor::upload(device, HostTensor::from_values(parsed, Values(parsed.count(), value)));
}

Tensor random(const Device& device, const std::string& type, uint64_t seed) {
  return Tensor::upload(device, HostTensor::random(parse_type(type), seed));
}

/// It keeps its scores in scratch: 8 bytes a key.
CompiledOp attention(const Device& device, const std::string& keys, ScratchOwner owner) {
  const OpEntry& op = ops().find("nn.attention");
  const TensorType cache = parse_type("f32[1,1," + keys + ",4]");
  const OpCall call =
      op.resolve({{"q", parse_type("f32[1,1,2,4]")}, {"k", cache}, {"v", cache}}, {});
  return {device, op, call, {.scratch = owner}};
}

/// y = 9x + 1 if x is even along its rows. The last copy is made only if the caller brings `y`.
CompiledGraph sums(const Device& device, const std::string& rows, ScratchOwner owner) {
  const std::string text = "graph g(x: f32[" + rows + R"(,8]) -> (y) {
    s = math.sum(x)
    a = math.add(x, s)
    b = math.add(a, 1)
    y = tensor.reshape(b, shape=-1)
  })";
  return {device, ops(), parse_graph(text, ops()), {.passes = {"none"}, .scratch = owner}};
}

}  // namespace

TEST_CASE("with the caller's outputs and scratch, an op allocates nothing") {
  on_each_device([](const Device& device) {
    const Tensor q = random(device, "f32[1,1,2,4]", 1);
    const Tensor cache = random(device, "f32[1,1,50,4]", 2);
    const Tensor y = Tensor::allocate(device, q.type());
    const Buffer memory = device.allocate(256 + 512);
    const uint64_t allocations = device.stats().allocations;

    const CompiledOp op = attention(device, "t<=50", ScratchOwner::caller);
    CHECK(op.max_scratch_bytes() == 512);
    for (const int keys : {50, 7, 0}) {
      CAPTURE(keys);
      const Tensor part = cache.slice(2, 0, keys);
      const Named<Tensor> inputs = {{"q", q}, {"k", part}, {"v", part}};
      const uint64_t bytes = op.scratch_bytes(inputs);
      CHECK(bytes == (8U * keys + 255) / 256 * 256);
      CHECK(op.scratch_bytes(inputs, {y}) == bytes);
      device.submit(op.bind(inputs, {y}, memory.view(256, bytes)).commands);

      Named<HostTensor> host;
      for (const auto& [name, tensor] : inputs) host.emplace(name, tensor.download(device));
      const Expected expected = expected_outputs(ops().find("nn.attention"), op.call(), host)[0];
      CHECK(compare(y.download(device), expected).passed());
    }
    CHECK(device.stats().allocations == allocations);
  });
}

TEST_CASE("with the caller's outputs and scratch, a graph allocates and compiles nothing more") {
  on_each_device([](const Device& device) {
    const Tensor x = filled(device, "f32[20,8]", 2);
    const Tensor y = Tensor::allocate(device, parse_type("f32[160]"));
    const Buffer memory = device.allocate(4096);
    const uint64_t allocations = device.stats().allocations;

    const CompiledGraph graph = sums(device, "m<=20", ScratchOwner::caller);
    const uint64_t compiles = device.stats().compiles;
    // `a` and `b` are alive together, and `b` takes the place of `s`.
    CHECK(graph.max_scratch_bytes() == 2 * 768);
    for (const int64_t rows : {20, 3, 0}) {
      const Named<Tensor> inputs = {{"x", x.slice(0, 0, rows)}};
      const Named<Tensor> outputs = {{"y", y.slice(0, 0, 8 * rows)}};
      const uint64_t bytes = graph.scratch_bytes(inputs, outputs);
      CHECK(bytes == 2 * ((32 * uint64_t(rows) + 255) / 256 * 256));
      device.submit(graph.bind(inputs, outputs, memory.view(0, bytes)).commands);
      CHECK(outputs.at("y").download(device).values() == Values(8 * rows, 19));
    }
    CHECK(graph.temporary_bytes() == 0);
    CHECK(device.stats().allocations == allocations);
    CHECK(device.stats().compiles == compiles);
  });
}

TEST_CASE("a call that brings scratch works in that, whoever owns the rest") {
  const Device device = Device::open("reference");
  const auto is_written = [&](const auto& call) {
    const Tensor scratch = filled(device, "f32[512]", -7);
    device.submit(call(scratch.planes()[0].buffer).commands);
    return scratch.download(device).values() != Values(512, -7);
  };
  const Tensor two = filled(device, "f32[1,1,2,4]", 1);
  const Tensor x = filled(device, "f32[2,8]", 1);
  const CompiledOp op = attention(device, "t", ScratchOwner::heddle);
  const CompiledGraph graph = sums(device, "m", ScratchOwner::heddle);
  CHECK(is_written([&](const Buffer& scratch) {
    return op.bind({{"q", two}, {"k", two}, {"v", two}}, {}, scratch);
  }));
  CHECK(is_written([&](const Buffer& scratch) { return graph.bind({{"x", x}}, {}, scratch); }));
  CHECK(graph.temporary_bytes() == 0);
  CHECK_FALSE(op.max_scratch_bytes());
  CHECK_FALSE(graph.max_scratch_bytes());
}

TEST_CASE("scratch that cannot serve is refused") {
  const Device device = Device::open("reference");
  const Buffer memory = device.allocate(2048);
  const Buffer foreign = Device::open("reference").allocate(2048);
  const auto in_memory = [&](const char* type) {
    return Tensor(parse_type(type), {{memory, contiguous_planes(parse_type(type))[0]}});
  };
  const auto check_refusals = [&](const auto& bind, const std::string& who,
                                  const std::string& need) {
    check_error([&] { bind(std::nullopt); },
                {who, "needs " + need + " bytes of scratch", "given 0"});
    check_error([&] { bind(memory.view(1024, 255)); }, {who, "needs " + need, "given 255"});
    check_error([&] { bind(memory.view(1024 + 16, 1000)); }, {who, "multiple of 256", "16 past"});
    check_error([&] { bind(memory); }, {who, "the scratch overlaps 'y'"});
    check_error([&] { bind(foreign); }, {"not on the kernel's device"});
    CHECK_NOTHROW(bind(memory.view(256, 512)));
  };

  const Tensor two = filled(device, "f32[1,1,2,4]", 1);
  const CompiledOp op = attention(device, "2", ScratchOwner::caller);
  check_refusals(
      [&](const std::optional<Buffer>& scratch) {
        op.bind({{"q", two}, {"k", two}, {"v", two}}, {in_memory("f32[1,1,2,4]")}, scratch);
      },
      "nn.attention", "256");
  check_error(
      [&] { op.bind({{"q", two}, {"k", in_memory("f32[1,1,2,4]")}, {"v", two}}, {}, memory); },
      {"the scratch overlaps 'k'"});

  const Tensor x = filled(device, "f32[2,8]", 1);
  const CompiledGraph graph = sums(device, "2", ScratchOwner::caller);
  check_refusals(
      [&](const std::optional<Buffer>& scratch) {
        graph.bind({{"x", x}}, {{"y", in_memory("f32[16]")}}, scratch);
      },
      "graph g", "512");
  check_error([&] { graph.bind({{"x", in_memory("f32[2,8]")}}, {}, memory); },
              {"the scratch overlaps 'x'"});
}

TEST_CASE("binding sizes that were met before runs neither inference nor the schedule rule") {
  const Device device = Device::open("reference");
  const OpEntry& plain = ops().find("nn.linear");
  OpEntry watched = plain;
  int calls = 0;
  watched.infer = [&](const OpCall& call) { return ++calls, plain.infer(call); };
  watched.schedules = [&](const OpCall& call, const Target& target) {
    return ++calls, plain.schedules(call, target);
  };
  const Tensor w = filled(device, "f32[2,8]", 1);
  const CompiledOp op(device, watched,
                      plain.resolve({{"x", parse_type("f32[m,8]")}, {"w", w.type()}}, {}));
  const auto bind = [&](const char* type) { op.bind({{"x", filled(device, type, 1)}, {"w", w}}); };
  for (const char* type : {"f32[1,8]", "f32[3,8]"}) bind(type);
  CHECK(std::exchange(calls, 0) >= 4);
  for (const char* type : {"f32[1,8]", "f32[3,8]"}) bind(type);
  CHECK(calls == 0);
  check_error([&] { bind("f16[3,8]"); }, {"'x' is f16[3,8]"});
}
