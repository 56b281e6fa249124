// A CUDA driver API program with its own context, stream and memory. It runs a q4_0 matmul of
// heddle's between two kernels of its own: directly, and then captured in a CUDA graph.
#include <cuda.h>

#include <cmath>
#include <iostream>
#include <source_location>

#include "heddle/graph/compiled_op.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/runtime/cuda.hpp"
#include "kernels.hpp"

namespace {

constexpr int kInputs = 256, kOutputs = 64;

void check(CUresult result, std::source_location place = std::source_location::current()) {
  if (result == CUDA_SUCCESS) return;
  const char* name = "an unknown error";
  cuGetErrorName(result, &name);
  throw std::runtime_error("line " + std::to_string(place.line()) + ": " + name);
}

/// What an engine has before it meets heddle.
class Engine {
 public:
  Engine() {
    CUdevice card = 0;
    check(cuInit(0));
    check(cuDeviceGet(&card, 0));
#if CUDA_VERSION >= 13000
    check(cuCtxCreate(&context, nullptr, 0, card));
#else
    check(cuCtxCreate(&context, 0, card));
#endif
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    check(cuModuleLoadDataEx(&module_, kKernels, 0, nullptr, nullptr));
    check(cuModuleGetFunction(&ramp, module_, "ramp"));
    check(cuModuleGetFunction(&square, module_, "square"));
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() { cuCtxDestroy(context); }

  CUdeviceptr upload(std::span<const std::byte> bytes) const {
    CUdeviceptr address = 0;
    check(cuMemAlloc(&address, bytes.size()));
    check(cuMemcpyHtoDAsync(address, bytes.data(), bytes.size(), stream));
    check(cuStreamSynchronize(stream));
    return address;
  }

  CUdeviceptr zeros(size_t bytes) const { return upload(std::vector<std::byte>(bytes)); }

  std::vector<float> download(CUdeviceptr address, size_t count) const {
    std::vector<float> values(count);
    check(cuMemcpyDtoHAsync(values.data(), address, count * sizeof(float), stream));
    check(cuStreamSynchronize(stream));
    return values;
  }

  void launch(CUfunction kernel, CUdeviceptr values, unsigned count) const {
    void* argument = &values;
    check(cuLaunchKernel(kernel, 1, 1, 1, count, 1, 1, 0, stream, &argument, nullptr));
  }

  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUfunction ramp = nullptr, square = nullptr;

 private:
  CUmodule module_ = nullptr;
};

/// After `steps` steps x[k] is steps · k / 256, and y[n] is the square of row n's product with it.
bool is_right(const std::vector<float>& y, const std::vector<double>& weights, int steps) {
  for (int n = 0; n < kOutputs; ++n) {
    double sum = 0, magnitude = 0;
    for (int k = 0; k < kInputs; ++k) {
      const double term = weights[n * kInputs + k] * steps * k / 256;
      sum += term;
      magnitude += std::abs(term);
    }
    // Each f32 operation may round once.
    const double bound = kInputs * 0x1p-24 * magnitude;
    if (std::abs(std::sqrt(double(y[n])) - std::abs(sum)) <= bound) continue;
    std::cerr << "y[" << n << "] is " << y[n] << ", and should be " << sum * sum << '\n';
    return false;
  }
  return true;
}

}  // namespace

int main() try {
  using namespace heddle;
  const Engine engine;
  const HostTensor weights = HostTensor::random(parse_type("q4_0[64,256]"), 1);
  const CUdeviceptr w_address = engine.upload(weights.planes()[0].span());
  const CUdeviceptr x_address = engine.zeros(kInputs * sizeof(float));
  const CUdeviceptr y_address = engine.zeros(kOutputs * sizeof(float));

  const Device device = adopt_cuda_device({.context = engine.context, .stream = engine.stream});
  const auto adopt = [&](CUdeviceptr address, const TensorType& type) {
    const View view = contiguous_planes(type)[0];
    const uint64_t bytes = view.count() * size_of(view.type);
    return Tensor(type, {{adopt_cuda_buffer(device, address, bytes), view}});
  };
  const Tensor w = adopt(w_address, weights.type());
  const Tensor x = adopt(x_address, parse_type("f32[1,256]"));
  const Tensor y = adopt(y_address, parse_type("f32[1,64]"));

  const OpEntry op = builtin_ops().find("nn.linear");
  const OpCall call = op.resolve({{"x", x.type()}, {"w", w.type()}}, {});
  const CompiledOp linear(device, op, call, {.scratch = ScratchOwner::caller});
  const Named<Tensor> inputs = {{"x", x}, {"w", w}};
  const uint64_t bytes = linear.scratch_bytes(inputs, {y});
  const Buffer scratch = adopt_cuda_buffer(device, bytes == 0 ? 0 : engine.zeros(bytes), bytes);
  const BoundOp bound = linear.bind(inputs, {y}, scratch);

  const auto step = [&] {
    engine.launch(engine.ramp, x_address, kInputs);
    launch_cuda(device, bound.commands, engine.stream);
    engine.launch(engine.square, y_address, kOutputs);
  };
  step();
  if (!is_right(engine.download(y_address, kOutputs), weights.values(), 1)) return 1;
  std::cout << device.info().description << "\nlaunched directly: right\n";

  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  check(cuStreamBeginCapture(engine.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  step();
  check(cuStreamEndCapture(engine.stream, &graph));
  check(cuGraphInstantiate(&executable, graph, 0));
  for (int i = 0; i < 2; ++i) check(cuGraphLaunch(executable, engine.stream));
  if (!is_right(engine.download(y_address, kOutputs), weights.values(), 3)) return 1;
  check(cuGraphExecDestroy(executable));
  check(cuGraphDestroy(graph));
  std::cout << "captured, and replayed twice: right\n"
            << "allocations by heddle: " << device.stats().allocations << '\n';
  return device.stats().allocations == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
