// heddle in a context, on streams and over memory that are not its own.

#include "cuda/context.hpp"
#include "cuda/cuda.hpp"
#include "cuda_host.hpp"
#include "fault_sweep.hpp"
#include "heddle/graph/compiled_graph.hpp"
#include "heddle/graph/compiled_op.hpp"
#include "heddle/ops/ops.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Calls = std::map<std::string, int>;
Calls calls;

template <auto Member>
struct Counter;

template <class... Args, CUresult (*CudaApi::*Member)(Args...)>
struct Counter<Member> {
  static inline const char* name;

  static CUresult call(Args... args) {
    const std::scoped_lock lock(stand_in_mutex);
    ++calls[name];
    return (simulated_driver().api.*Member)(args...);
  }
};

/// From now on, the device's calls to the driver are counted.
void count_calls(const Device& device) {
  CudaApi& api = cuda_context(device).api;
#define HEDDLE_COUNT(function, parameters)       \
  Counter<&CudaApi::function>::name = #function; \
  api.function = Counter<&CudaApi::function>::call;
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_COUNT)
#undef HEDDLE_COUNT
  calls.clear();
}

/// Those since the last time, less the ones that only set or read the thread's or a stream's state.
Calls work_since() {
  for (const char* name : {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuStreamIsCapturing",
                           "cuThreadExchangeStreamCaptureMode"})
    calls.erase(name);
  return std::exchange(calls, {});
}

Commands adding(const Device& device, uint32_t amount, const Buffer& from, const Buffer& to) {
  Commands commands;
  commands.launch(device.compile(add_program(amount)), {from, to});
  return commands;
}

Tensor over(const Buffer& buffer, const std::string& type) {
  return {parse_type(type), {{buffer, contiguous_planes(parse_type(type))[0]}}};
}

void with_host(const std::function<void(CudaHost&)>& test) {
  const std::optional<Device> simulator = try_open("cuda-sim");
  if (!simulator) return;
  CudaHost host(*simulator);
  test(host);
}

}  // namespace

TEST_CASE("an adopted context runs kernels on the caller's memory, and is left as it was",
          "[cuda]") {
  with_host([](CudaHost& host) {
    const uint64_t memory = host.upload(Words(131, 1));
    const Device unrelated = Device::open("cuda-sim:sm_75");
    const CudaContext::Current current(cuda_context(unrelated));
    {
      const Device device = host.adopt();
      CHECK(device.info().id == "cuda-sim:sm_80");
      CHECK(cuda_handles(device).context == host.context);
      CHECK(cuda_handles(device).stream == host.stream);
      const Buffer from = adopt_cuda_buffer(device, memory + 4, 256);
      const Buffer to = adopt_cuda_buffer(device, memory + 264, 256);
      CHECK(cuda_address(to.view(8, 4)) == memory + 272);
      launch_cuda(device, adding(device, 5, from, to), host.other);
      device.submit(adding(device, 1, to, from)).wait();
      CHECK(device.stats().allocations == 0);
      CHECK(device.stats().allocated_bytes == 0);

      const Words sevens(64, 7);
      const Buffer own = device.upload(std::as_bytes(std::span(sevens)));
      CHECK(host.download(cuda_address(own), 64) == sevens);
    }
    CUcontext left = nullptr;
    host.cuCtxGetCurrent(&left);
    CHECK(left == cuda_handles(unrelated).context);
    Words expected(131, 1);
    std::fill_n(&expected[1], 64, 7);
    std::fill_n(&expected[66], 64, 6);
    CHECK(host.download(memory, 131) == expected);
  });
}

TEST_CASE("handles and memory that cannot be adopted are refused", "[cuda]") {
  with_host([](CudaHost& host) {
    const Device opened = Device::open("cuda-sim");
    const auto refused = [](const CudaHandles& handles, const std::string& part,
                            ErrorKind kind = ErrorKind::input) {
      check_error([&] { adopt_cuda_device(handles); }, {part}, kind);
    };
    refused({nullptr, host.stream, host.library}, "is null");
    refused({host.context, cuda_handles(opened).stream, host.library}, "another context");
    refused({host.context, host.stream, "libabsent.so"}, "has not loaded 'libabsent.so'");
    refused({host.context, host.stream, "libc.so.6"}, "not a CUDA driver");
    CUcontext destroyed = CudaHost(opened).context;
    refused({destroyed, nullptr, host.library}, "use the CUDA context", ErrorKind::device);

    const Device device = host.adopt();
    const Device reference = Device::open("reference");
    check_error([&] { adopt_cuda_buffer(device, 0, 4); }, {"is null"});
    check_error([&] { adopt_cuda_buffer(device, UINT64_MAX - 3, 8); }, {"the last address"});
    check_error([&] { adopt_cuda_buffer(reference, 256, 4); }, {"not a CUDA device"});
    check_error([&] { cuda_address(reference.allocate(4)); }, {"not on a CUDA device"});
    check_error([&] { cuda_address(Buffer()); }, {"not on a CUDA device"});
    const Commands foreign = adding(opened, 1, opened.allocate(256), opened.allocate(256));
    check_error([&] { launch_cuda(device, foreign, host.stream); }, {"does not belong"});

    const uint64_t memory = host.upload(Words(65));
    const Buffer fixed = adopt_cuda_buffer(device, memory, 256, {.read_only = true});
    const Buffer free = device.allocate(256);
    CHECK(adding(device, 1, fixed, free).size() == 1);
    check_error([&] { adding(device, 1, free, fixed); }, {"is read-only"});
    check_error([&] { device.write(fixed, std::vector<std::byte>(4)); }, {"is read-only"});
    check_error([&] { adding(device, 1, adopt_cuda_buffer(device, memory + 2, 256), free); },
                {"must start at a multiple of 4"});
  });
}

TEST_CASE("buffers overlap if their addresses do, however they were made", "[cuda]") {
  with_host([](CudaHost& host) {
    const Device device = host.adopt();
    const Buffer own = device.allocate(1024);
    const auto at = [&](uint64_t from, uint64_t bytes) {
      return adopt_cuda_buffer(device, cuda_address(own) + from, bytes);
    };
    CHECK(at(0, 300).overlaps(at(299, 8)));
    CHECK_FALSE(at(0, 300).overlaps(at(300, 8)));
    CHECK(at(1020, 4).overlaps(own));
    CHECK_FALSE(at(512, 4).overlaps(own.view(0, 512)));
    CHECK_FALSE(own.overlaps(device.allocate(1024)));
  });
}

TEST_CASE("an op writes no byte beside an adopted output, wherever that starts", "[cuda]") {
  with_host([](CudaHost& host) {
    const Device device = host.adopt();
    const uint64_t memory = host.upload(Words(3, 0xaaaaaaaa));
    const Tensor x = Tensor::upload(
        device, HostTensor::from_values(parse_type("f32[5]"), std::vector<double>{1, 2, 3, 4, 5}));
    const OpEntry cast = builtin_ops().find("math.cast");
    const CompiledOp op(device, cast, cast.resolve({{"x", x.type()}}, {{"dtype", "u8"}}));
    const Tensor y = over(adopt_cuda_buffer(device, memory + 1, 5), "u8[5]");
    launch_cuda(device, op.bind({{"x", x}}, {y}).commands, host.stream);
    CHECK(host.download(memory, 3) == Words{0x030201aa, 0xaaaa0504, 0xaaaaaaaa});
  });
}

TEST_CASE("a graph with the caller's memory only loads and launches, on two streams", "[cuda]") {
  with_host([](CudaHost& host) {
    const Registry registry = builtin_ops();
    const Graph written = parse_graph(
        "graph g(x: f32[2,8], b: const f32[8]) -> (y) { s = math.sum(x) \n y = math.add(s, b) }",
        registry);
    const Device device = host.adopt();
    const auto adopt = [&](float value, size_t count) {
      return adopt_cuda_buffer(device, host.upload(Words(count, bits(value))), 4 * count);
    };
    count_calls(device);
    Constants constants(device);
    constants.add("b", over(adopt(0.5, 8), "f32[8]"));
    const CompiledGraph graph(constants, registry, written,
                              {.passes = {"none"}, .scratch = ScratchOwner::caller});
    Calls loads = work_since();
    CHECK(loads.erase("cuModuleLoadDataEx") + loads.erase("cuModuleGetFunction") == 2);
    CHECK(loads.empty());

    std::vector<BoundGraph> bound;
    for (const float value : {1, 2}) {
      bound.push_back(graph.bind({{"x", over(adopt(value, 16), "f32[2,8]")}},
                                 {{"y", over(adopt(0, 16), "f32[2,8]")}},
                                 adopt(0, graph.max_scratch_bytes().value() / 4)));
    }
    CHECK(calls.empty());
    launch_cuda(device, bound[0].commands, host.stream);
    CHECK(calls ==
          Calls{{"cuCtxPushCurrent_v2", 1}, {"cuLaunchKernel", 2}, {"cuCtxPopCurrent_v2", 1}});

    const auto result = [&](const BoundGraph& call) {
      return host.download(cuda_address(call.outputs.at("y").planes()[0].buffer), 16);
    };
    CUgraphExec captured =
        host.capture(host.other, [&] { launch_cuda(device, bound[1].commands, host.other); });
    CHECK(result(bound[1]) == Words(16));
    host.call(host.cuGraphLaunch, captured, host.other);
    CHECK(result(bound[0]) == Words(16, bits(8.5)));
    CHECK(result(bound[1]) == Words(16, bits(16.5)));
  });
}

TEST_CASE("nothing that heddle does ends the capture of another stream", "[cuda]") {
  with_host([](CudaHost& host) {
    host.capture(host.other, [&] {
      CHECK(can_add(host.adopt()));
      CHECK(can_add(Device::open("cuda-sim")));
    });
    auto mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    host.cuThreadExchangeStreamCaptureMode(&mode);
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
  });
}

TEST_CASE("while the device's own stream is captured, work is refused and frees wait", "[cuda]") {
  with_host([](CudaHost& host) {
    std::optional<Device> device = host.adopt();
    const Words ones(64, 1);
    const Buffer from = device->upload(std::as_bytes(std::span(ones)));
    const Buffer to = device->allocate(256);
    std::optional<Buffer> spare = device->allocate(4);
    std::optional<Recording> timed =
        device->record(adding(*device, 1, from, to), Timing::each_launch);
    device->submit(*timed).wait();
    count_calls(*device);

    CUgraphExec captured = host.capture(host.stream, [&] {
      spare.reset();
      timed.reset();
      CHECK(work_since().empty());
      // This one is compiled and loaded during the capture.
      const Commands commands = adding(*device, 2, from, to);
      launch_cuda(*device, commands, host.stream);
      std::vector<std::byte> bytes(4);
      check_error([&] { device->allocate(4); }, {"cannot allocate", "being captured"});
      check_error([&] { device->write(to, bytes); }, {"cannot write", "being captured"});
      check_error([&] { device->read(to, bytes); }, {"cannot read", "being captured"});
      check_error([&] { device->submit(commands); }, {"cannot submit", "launch_cuda"});
      host.adopt();
    });
    host.call(host.cuGraphLaunch, captured, host.stream);
    CHECK(host.download(cuda_address(to), 64) == Words(64, 3));
    CHECK(calls["cuMemFreeAsync"] == 0);
    device->submit(Commands());
    CHECK(calls["cuMemFreeAsync"] == 1);
    CHECK(calls["cuGraphExecDestroy"] == 1);
  });
}

TEST_CASE("an owner is kept until the stream is done with its memory, with no wait", "[cuda]") {
  with_host([](CudaHost& host) {
    std::optional<Device> device = host.adopt();
    const uint64_t memory = host.upload(Words(128));
    const auto use_and_drop = [&] {
      const auto owner = std::make_shared<int>();
      const Buffer buffer = adopt_cuda_buffer(*device, memory, 512, {.owner = owner});
      launch_cuda(*device, adding(*device, 1, buffer, buffer.view(256, 256)), host.stream);
      return std::weak_ptr(owner);
    };
    CHECK(use_and_drop().expired());

    std::weak_ptr<int> watched;
    host.capture(host.stream, [&] { watched = use_and_drop(); });
    CHECK_FALSE(watched.expired());
    device->submit(Commands());
    CHECK(watched.expired());

    count_calls(*device);
    static bool is_busy;
    is_busy = true;
    CudaApi& api = cuda_context(*device).api;
    api.cuEventQuery = [](CUevent) { return is_busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; };
    api.cuStreamSynchronize = [](CUstream) { return is_busy = false, CUDA_SUCCESS; };
    watched = use_and_drop();
    const Event event = device->submit(Commands());
    CHECK(is_busy);
    CHECK_FALSE(watched.expired());
    is_busy = false;
    event.wait();
    CHECK(watched.expired());

    is_busy = true;
    watched = use_and_drop();
    device.reset();
    CHECK_FALSE(is_busy);
    CHECK(watched.expired());
  });
}
