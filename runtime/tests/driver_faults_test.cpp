// Out of memory, a lost device and a failed compile, at each call to a driver.
#include <utility>

#include "cuda/cuda.hpp"
#include "cuda/module.hpp"
#include "heddle/graph/compiled_graph.hpp"
#include "heddle/ops/ops.hpp"
#include "strict_card.hpp"

using namespace heddle;
using namespace heddle::detail;
using namespace heddle::testing;

namespace {

void sweep_vulkan(bool validate) {
  if (!has_strict_card()) return;
  const Device keeps_driver_loaded = Device::open("vulkan");
  for (const bool portable : {false, true}) {
    INFO((portable ? "portable" : "with every feature"));
    const auto sweep = [&](VkResult failure, ErrorKind kind, int failures = 1) {
      const StrictCard card{.validate = validate, .failure = failure};
      const SweepCounts counts = sweep_faults([&] { return card.open(portable); }, launch_steps,
                                              kind, failures, StrictCard::check_layers);
      UNSCOPED_INFO(counts.calls << " calls, " << counts.errors << " errors");
      return counts;
    };
    const SweepCounts full = sweep(VK_ERROR_OUT_OF_DEVICE_MEMORY, ErrorKind::out_of_memory, 8);
    CHECK(full.functions.size() >= 20);
    CHECK(sweep(VK_ERROR_DEVICE_LOST, ErrorKind::device_lost).functions.size() == 5);
    CHECK(sweep(VK_ERROR_UNKNOWN, ErrorKind::toolchain).errors == 2);
    // One failure alone is often recovered from, by ways that several in a row do not reach.
    if (validate)
      CHECK(sweep(VK_ERROR_OUT_OF_HOST_MEMORY, ErrorKind::out_of_memory).errors < full.errors);
  }
}

/// The kind of object that a function of CUDA's makes or destroys, and by how many.
const std::map<std::string, std::pair<std::string, int>>& cuda_lifetimes() {
  static const auto table = [] {
    std::map<std::string, std::pair<std::string, int>> all;
    for (const auto& [make, destroy] : std::vector<std::pair<std::string, std::string>>{
             {"cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease_v2"},
             {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"},
             {"cuStreamCreate", "cuStreamDestroy_v2"},
             {"cuEventCreate", "cuEventDestroy_v2"},
             {"cuMemAlloc_v2", "cuMemFree_v2"},
             {"cuMemPoolCreate", "cuMemPoolDestroy"},
             {"cuMemAllocFromPoolAsync", "cuMemFreeAsync"},
             {"cuMemAllocHost_v2", "cuMemFreeHost"},
             {"cuModuleLoadDataEx", "cuModuleUnload"},
             {"cuGraphCreate", "cuGraphDestroy"},
             {"cuGraphInstantiateWithFlags", "cuGraphExecDestroy"}}) {
      all[make] = {make, 1};
      all[destroy] = {make, -1};
    }
    return all;
  }();
  return table;
}

/// What a call should fail with, if it should.
CUresult cuda_failure(const std::string& function, bool destroys) {
  Faults& plan = faults();
  if (destroys || function.starts_with("cuGetError") || function == "cuCtxPushCurrent_v2" ||
      function == "cuThreadExchangeStreamCaptureMode")
    return CUDA_SUCCESS;
  if (plan.kind == ErrorKind::toolchain)
    return function == "cuModuleLoadDataEx" && plan.strikes(function) ? CUDA_ERROR_INVALID_PTX
                                                                      : CUDA_SUCCESS;
  if (!plan.strikes(function)) return CUDA_SUCCESS;
  return plan.kind == ErrorKind::device_lost ? CUDA_ERROR_LAUNCH_FAILED : CUDA_ERROR_OUT_OF_MEMORY;
}

template <auto Member>
struct CudaHook;

template <class... Args, CUresult (*CudaApi::*Member)(Args...)>
struct CudaHook<Member> {
  static inline std::string name;

  static CUresult call(Args... args) {
    const std::scoped_lock lock(stand_in_mutex);
    const auto lifetime = cuda_lifetimes().find(name);
    const bool is_counted = lifetime != cuda_lifetimes().end();
    const CUresult failure = cuda_failure(name, is_counted && lifetime->second.second < 0);
    if (failure != CUDA_SUCCESS) return failure;
    const CUresult result = (simulated_driver().api.*Member)(args...);
    if (result == CUDA_SUCCESS && is_counted)
      faults().live[lifetime->second.first] += lifetime->second.second;
    // The simulator refuses cubins, and any use of a stale handle or of no context.
    if (result != CUDA_SUCCESS && name != "cuModuleLoadDataEx")
      faults().misuses.emplace_back(simulated_driver().api.simulator_fault());
    return result;
  }
};

/// The simulator as a card, whose faults are no `check` errors.
Device open_hooked_card(bool has_pools) {
  CudaDriver driver;
#define HEDDLE_HOOK(function, parameters)         \
  CudaHook<&CudaApi::function>::name = #function; \
  driver.api.function = CudaHook<&CudaApi::function>::call;
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_HOOK)
#undef HEDDLE_HOOK
  driver.cards.push_back(examine_card(driver.api, 1));
  driver.cards[0]->has_pools = has_pools;
  return open_card(driver, 0, {});
}

}  // namespace

TEST_CASE("each call to Vulkan may fail") { sweep_vulkan(false); }

TEST_CASE("each call to Vulkan may fail, and the validation layers see nothing amiss", "[.full]") {
  sweep_vulkan(true);
}

TEST_CASE("each call to CUDA may fail", "[cuda]") {
  if (!try_open("cuda-sim")) return;
  for (const bool has_pools : {true, false}) {
    INFO((has_pools ? "with pools" : "without pools"));
    const auto sweep = [&](ErrorKind kind, int failures) {
      const SweepCounts counts =
          sweep_faults([&] { return open_hooked_card(has_pools); }, launch_steps, kind, failures);
      UNSCOPED_INFO(counts.calls << " calls, " << counts.errors << " errors");
      return counts;
    };
    CHECK(sweep(ErrorKind::out_of_memory, 1).functions.size() >= 20);
    // A card's faults are sticky.
    CHECK(sweep(ErrorKind::device_lost, INT32_MAX).functions.size() >= 20);
    CHECK(sweep(ErrorKind::toolchain, 2).errors >= 2);
  }
}

TEST_CASE("a graph can be compiled and called again after any call to the driver has failed",
          "[cuda]") {
  if (!try_open("cuda-sim")) return;
  const auto open = [] { return open_hooked_card(true); };
  CHECK(sweep_faults(open, graph_steps, ErrorKind::out_of_memory, 8).errors >= 30);
  CHECK(sweep_faults(open, graph_steps, ErrorKind::device_lost, INT32_MAX).errors >= 30);
}

TEST_CASE("after a graph's call that was too large for the card, smaller ones run") {
  if (!has_strict_card()) return;
  const Device device = StrictCard{.local_bytes = 100 << 20}.open();
  const Registry registry = builtin_ops();
  const Graph graph = parse_graph(R"(graph g(a: f32[m,1], b: f32[1,4096]) -> (y) {
    all = math.add(a, b)
    y = math.sum(all)
  })",
                                  registry);
  const CompiledGraph compiled(device, registry, graph, {.passes = {"none"}});
  const auto ones = [&](const char* type, size_t count) {
    return Tensor::upload(device,
                          HostTensor::from_values(parse_type(type), std::vector(count, 1.0)));
  };
  const Tensor b = ones("f32[1,4096]", 4096);
  check_error([&] { compiled({{"a", ones("f32[8192,1]", 8192)}, {"b", b}}); }, {"out of memory"},
              ErrorKind::out_of_memory);
  CHECK(compiled({{"a", ones("f32[1,1]", 1)}, {"b", b}}).at("y").download(device).values() ==
        std::vector{8192.0});
}

TEST_CASE("nothing is launched in the caller's context when heddle's cannot be pushed", "[cuda]") {
  const std::optional<Device> device = try_open("cuda-sim");
  if (!device) return;
  const Device callers = Device::open("cuda-sim:sm_75");
  const CudaContext::Current current(cuda_context(callers));
  CudaApi& api = cuda_context(*device).api;
  const auto push =
      std::exchange(api.cuCtxPushCurrent_v2, [](CUcontext) { return CUDA_ERROR_INVALID_CONTEXT; });
  check_error([&] { device->compile(add_program(1)); }, {"use the CUDA context"},
              ErrorKind::device);
  api.cuCtxPushCurrent_v2 = push;
  CHECK(can_add(*device));
}

TEST_CASE("a copy whose end could not be marked is waited for", "[cuda]") {
  const std::optional<Device> device = try_open("cuda-sim");
  if (!device) return;
  const Buffer buffer = device->allocate(4);
  static int waits;
  CudaApi& api = cuda_context(*device).api;
  api.cuEventRecord = [](CUevent, CUstream) { return CUDA_ERROR_OUT_OF_MEMORY; };
  api.cuStreamSynchronize = [](CUstream) { return ++waits, CUDA_SUCCESS; };
  check_error([&] { device->write(buffer, std::vector<std::byte>(4)); }, {"write to the device"},
              ErrorKind::out_of_memory);
  CHECK(waits == 1);
}

TEST_CASE("every error that cuda.h calls lasting loses the device", "[cuda]") {
  if (!try_open("cuda-sim")) return;
  CudaApi api = simulated_driver().api;
  api.simulator_fault = nullptr;
  for (const unsigned code : {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})
    check_error([&] { api.check(CUresult{code}, "run"); }, {"is lost"}, ErrorKind::device_lost);
}

TEST_CASE("a card that runs only PTX needs a driver as new as NVRTC", "[cuda]") {
  if (!try_open("cuda-sim")) return;
  const std::shared_ptr<Card> card = examine_card(simulated_driver().api, 1);
  card->driver_version = nvrtc().version / 1000 * 1000;
  CHECK(why_no_kernels(*card).empty());
  card->has_own_target = false;
  card->driver_version = nvrtc().version;
  CHECK(why_no_kernels(*card).empty());
  card->driver_version -= 10;
  CHECK(occurrences(why_no_kernels(*card), "too new for the driver") == 1);
}

TEST_CASE("the default device is the next one if the first is lost") {
  const auto open = [](size_t index) {
    if (index == 0) throw Error(ErrorKind::device_lost, "it is lost");
    return Device::open("reference");
  };
  CHECK(first_that_opens(2, open).info().id == "reference");
  check_error([&] { first_that_opens(1, open); }, {"it is lost"}, ErrorKind::device_lost);
}
