// What stands on a device and is shared by threads. It is here because ThreadSanitizer runs this
// folder's tests.
#include <future>

#include "heddle/conformance/fuzz.hpp"
#include "heddle/graph/compiled_graph.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("threads call one graph, at sizes that make it compile and grow", "[threads]") {
  const Registry registry = builtin_ops();
  GraphBuilder builder(registry, "sums");
  const auto x = builder.input("x", "f32[m,8]");
  const Graph graph =
      builder.finish({builder.call("math.add", {x, builder.call("math.sum", {x})}, {}, "y")});
  on_each_device([&](const Device& device) {
    const CompiledGraph compiled(device, registry, graph, {.passes = {"none"}});
    const auto is_right = [&](int64_t rows) {
      const auto filled = [&](int64_t value) { return std::vector(rows * 8, double(value)); };
      const Tensor input =
          Tensor::upload(device, HostTensor::from_values({f32, {rows, 8}}, filled(rows)));
      return compiled({{"x", input}}).at("y").download(device).values() == filled(9 * rows);
    };
    std::vector<std::future<bool>> threads;
    for (const int64_t rows : {1, 2, 3, 7, 20, 21, 100, 300})
      threads.push_back(std::async(std::launch::async, is_right, rows));
    for (std::future<bool>& thread : threads) CHECK(thread.get());
  });
}

TEST_CASE("the harness and the fuzzer run on several threads", "[threads]") {
  const Registry registry = builtin_ops();
  const std::vector devices = {Device::open("reference"), Device::open("reference:portable")};
  for (const ConformanceReport& report :
       {run_conformance(registry, devices, {.ops = "quant.int8_*", .threads = 4}),
        fuzz(registry, devices, {.seconds = 1e6, .count = 4, .threads = 4})}) {
    CHECK(report.results.size() > 4);
    CHECK(report.count(CaseResult::Status::failed) == 0);
  }
}
