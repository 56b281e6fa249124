#include "fault_sweep.hpp"

#include <numeric>
#include <utility>

#include "heddle/graph/compiled_graph.hpp"
#include "heddle/ops/ops.hpp"

namespace heddle::testing {
namespace {

/// What a lost device gives is undefined, even if it looks right.
void check_not_lost() {
  CHECK((faults().kind != ErrorKind::device_lost || faults().first_struck.empty()));
}

Words counting_from(uint32_t first) {
  Words words(64);
  std::iota(words.begin(), words.end(), first);
  return words;
}

void expect(const Device& device, const Buffer& buffer, uint32_t first) {
  Words found(64);
  device.read(buffer, std::as_writable_bytes(std::span(found)));
  CHECK(found == counting_from(first));
  check_not_lost();
}

/// Whether it gave an error, which must be the injected one.
bool fails(const std::function<void()>& step) try {
  step();
  return false;
} catch (const Error& error) {
  INFO(error.what());
  REQUIRE(!faults().first_struck.empty());
  REQUIRE(error.kind() == faults().kind);
  return true;
}

/// Whether any step gave an error.
bool run_round(const std::function<Device()>& open, const Steps& steps) {
  std::optional<Device> device;
  bool had_error = false;
  for (size_t i = 0; i <= steps.size(); ++i) {
    const auto step = [&] { i == 0 ? void(device = open()) : steps[i - 1](*device); };
    if (!fails(step)) continue;
    had_error = true;
    if (faults().kind == ErrorKind::device_lost) break;
    faults().failures = 0;
    step();
  }
  if (device && had_error && faults().kind == ErrorKind::device_lost) {
    check_error([&] { device->submit(Commands()); }, {"lost"}, ErrorKind::device_lost);
    check_error([&] { can_add(*device); }, {"lost"}, ErrorKind::device_lost);
  }
  return had_error;
}

}  // namespace

Steps launch_steps() {
  struct Made {
    Words words = counting_from(0);
    Buffer first, second, third;
    Commands commands;
    std::optional<Recording> recording;
    std::optional<Event> event;
  };
  const auto made = std::make_shared<Made>();
  const auto bytes = std::as_bytes(std::span(made->words));
  return {
      [=](const Device& on) { made->first = on.upload(bytes); },
      [=](const Device& on) { made->second = on.allocate(256); },
      [=](const Device& on) { made->third = on.allocate(17 << 20); },  // Too large to share memory.
      [=](const Device& on) {
        made->commands.launch(on.compile(add_program(1)), {made->first, made->second});
      },
      [=](const Device& on) {
        made->commands.launch(on.compile(add_program(10)), {made->second, made->third});
      },
      [=](const Device& on) { made->recording = on.record(made->commands); },
      [=](const Device& on) { made->event = on.submit(*made->recording); },
      [=](const Device&) { made->event->wait(); },
      [=](const Device& on) { made->event = on.submit(*made->recording); },
      [=](const Device& on) { expect(on, made->third, 11); },
      [=](const Device& on) { on.write(made->second, bytes); },
      [=](const Device& on) { expect(on, made->second, 0); },
      [=](const Device& on) {
        made->event = on.submit(on.record(made->commands, Timing::each_launch));
      },
      [=](const Device&) {
        const size_t times = made->event->launch_ms().size();
        CHECK(times == 2);
      },
      [=](const Device& on) { expect(on, made->second, 1); },
      [=](const Device& on) { on.submit(*made->recording); }};  // In flight when the device closes.
}

Steps graph_steps() {
  static const Registry registry = builtin_ops();
  static const Graph graph = parse_graph(R"(graph g(x: f32[m,8], w: const f32[8]) -> (y) {
    twice = math.add(w, w)
    product = math.mul(x, twice)
    y = math.sum(product)
  })",
                                         registry);
  struct Made {
    std::optional<Constants> constants;
    std::optional<CompiledGraph> graph;
  };
  const auto made = std::make_shared<Made>();
  const auto filled = [](const std::string& type, size_t count, double value) {
    return HostTensor::from_values(parse_type(type), std::vector<double>(count, value));
  };
  Steps steps = {
      [=](const Device& on) { made->constants.emplace(on).add("w", filled("f32[8]", 8, 3)); },
      [=](const Device&) {
        made->graph =
            CompiledGraph(*made->constants, registry, graph, {.passes = {"fold-constants"}});
      }};
  for (const size_t rows : {2, 3}) {
    steps.emplace_back([=](const Device& on) {
      const HostTensor x = filled("f32[" + std::to_string(rows) + ",8]", 8 * rows, 5);
      // Freeing calls the driver too, and a loss there does not spoil what was read before it.
      const Tensor input = Tensor::upload(on, x);
      const Tensor y = (*made->graph)({{"x", input}}).at("y");
      const HostTensor read = y.download(on);
      CHECK(read.values() == std::vector<double>(rows, 8 * 5 * (3 + 3)));
      check_not_lost();
    });
  }
  return steps;
}

Program add_program(uint32_t amount) {
  Builder b("add");
  const Memory in = b.input("in", u32, 64);
  b.output("out", u32, 64).store(b.local_index(), in.load(b.local_index()) + amount);
  return b.finish();
}

bool can_add(const Device& device, uint32_t amount) {
  return run(device, add_program(amount), {Words(64, 5), Words(64)})[1] == Words(64, 5 + amount);
}

bool Faults::strikes(const std::string& function) {
  if (calls_before > 0) {
    --calls_before;
    return false;
  }
  if (calls_before < 0 || failures == 0) return false;
  --failures;
  if (first_struck.empty()) first_struck = function;
  return true;
}

Faults& faults() {
  static Faults one;
  return one;
}

SweepCounts sweep_faults(const std::function<Device()>& open, Steps (*steps)(), ErrorKind kind,
                         int failures, const std::function<void()>& closed) {
  // The last round has no failure left to try, and shows that a new device works.
  for (SweepCounts counts;; ++counts.calls) {
    faults() = {kind, counts.calls, failures};
    INFO("failing call " << counts.calls);
    counts.errors += run_round(open, steps()) ? 1 : 0;
    INFO("which is to " << faults().first_struck);
    if (closed) closed();
    const Faults after = std::exchange(faults(), {});
    for (const std::string& misuse : after.misuses) FAIL_CHECK(misuse);
    for (const auto& [object, count] : after.live) {
      INFO("left: " << object);
      CHECK(count == 0);
    }
    if (after.first_struck.empty()) return counts;
    counts.functions.insert(after.first_struck);
  }
}

}  // namespace heddle::testing
