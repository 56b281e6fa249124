// Another library's side of CUDA, on the simulator: its own context, streams and memory.
#pragma once

#include "heddle/runtime/cuda.hpp"
#include "heddle/runtime/detail/cuda_driver.hpp"
#include "heddle/support/shared_library.hpp"
#include "testing/support.hpp"

namespace heddle::testing {

using namespace heddle::detail;

class CudaHost {
 public:
  /// `simulator` only tells where the library is. No context is left current.
  explicit CudaHost(const Device& simulator) : library(cuda_handles(simulator).library) {
    const SharedLibrary opened({library.c_str()}, true);
#define HEDDLE_BIND(name, parameters) opened.bind(name, #name);
    HEDDLE_CUDA_FUNCTIONS(HEDDLE_BIND)
    HEDDLE_CUDA_EMBEDDER_FUNCTIONS(HEDDLE_BIND)
#undef HEDDLE_BIND
    REQUIRE(cuCtxCreate_v4(&context, nullptr, 0, 1) == CUDA_SUCCESS);
    for (CUstream* made : {&stream, &other}) cuStreamCreate(made, CU_STREAM_NON_BLOCKING);
    cuCtxPopCurrent_v2(nullptr);
  }
  CudaHost(const CudaHost&) = delete;
  CudaHost& operator=(const CudaHost&) = delete;
  ~CudaHost() { cuCtxDestroy_v2(context); }

  /// Calls the driver with the context current, and requires that it succeed.
  template <class... Parameters>
  void call(CUresult (*function)(Parameters...), std::type_identity_t<Parameters>... arguments) {
    cuCtxPushCurrent_v2(context);
    const CUresult result = function(arguments...);
    cuCtxPopCurrent_v2(nullptr);
    REQUIRE(result == CUDA_SUCCESS);
  }

  Device adopt() const { return adopt_cuda_device({context, stream, library}); }

  uint64_t upload(const Words& words) {
    CUdeviceptr address = 0;
    call(cuMemAlloc_v2, &address, 4 * words.size());
    call(cuMemcpyHtoDAsync_v2, address, words.data(), 4 * words.size(), stream);
    return address;
  }

  Words download(uint64_t address, size_t count) {
    Words words(count);
    call(cuMemcpyDtoHAsync_v2, words.data(), address, 4 * count, stream);
    return words;
  }

  /// Captures `work` in global mode. Nothing in it may have invalidated the capture.
  CUgraphExec capture(CUstream on, const std::function<void()>& work) {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    call(cuStreamBeginCapture_v2, on, CU_STREAM_CAPTURE_MODE_GLOBAL);
    work();
    call(cuStreamEndCapture, on, &graph);
    call(cuGraphInstantiateWithFlags, &executable, graph, 0);
    return executable;
  }

  std::string library;
  CUcontext context = nullptr;
  CUstream stream = nullptr, other = nullptr;
  // NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a parameter list.
#define HEDDLE_POINTER(name, parameters) CUresult(*name) parameters = nullptr;
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_POINTER)
  HEDDLE_CUDA_EMBEDDER_FUNCTIONS(HEDDLE_POINTER)
#undef HEDDLE_POINTER
};

}  // namespace heddle::testing
