// Stream capture. The expectations are those of cuda.h's comments.
#include <future>

#include "simulator.hpp"

using namespace heddle::testing;

namespace {

/// A stream, and a kernel that turns a word w into 10w + 1.
struct Capturing {
  explicit Capturing(unsigned flags = CU_STREAM_NON_BLOCKING) {
    require_success(cuStreamCreate(&stream, flags));
  }
  Capturing(const Capturing&) = delete;
  Capturing& operator=(const Capturing&) = delete;
  ~Capturing() { cuStreamDestroy_v2(stream); }

  CUresult launch(CUstream on) {
    void* argument = &word;
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, &argument, nullptr);
  }
  CUresult end() { return cuStreamEndCapture(stream, &graph); }

  Simulator simulator;
  CUfunction function = simulator.load(module_text(
      "ld.global.u32 %r0, [%buffer]; mad.lo.u32 %r0, %r0, 10, 1; st.global.u32 [%buffer], %r0;"));
  CUdeviceptr word = simulator.upload({0});
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
};

CUresult allocate_in_mode(CUstreamCaptureMode mode) {
  const Simulator simulator;
  cuThreadExchangeStreamCaptureMode(&mode);
  CUdeviceptr address = 0;
  const CUresult result = cuMemAlloc_v2(&address, 4);
  cuThreadExchangeStreamCaptureMode(&mode);
  return result;
}

}  // namespace

TEST_CASE("captured launches run only when their graph does") {
  Capturing test;
  require_success(cuStreamBeginCapture_v2(test.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  check_fault(cuStreamBeginCapture_v2(test.stream, CU_STREAM_CAPTURE_MODE_GLOBAL),
              CUDA_ERROR_ILLEGAL_STATE);
  for (int i = 0; i < 2; ++i) require_success(test.launch(test.stream));
  check_fault(std::async(std::launch::async,
                         [&] {
                           const Simulator same;
                           return test.end();
                         })
                  .get(),
              CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  require_success(test.end());
  CHECK(test.simulator.download(test.word, 1) == Words{0});

  CUgraphExec executable = nullptr;
  require_success(cuGraphInstantiateWithFlags(&executable, test.graph, 0));
  for (int i = 0; i < 2; ++i) require_success(cuGraphLaunch(executable, test.stream));
  CHECK(test.simulator.download(test.word, 1) == Words{1111});
  check_fault(test.end(), CUDA_ERROR_ILLEGAL_STATE);
}

TEST_CASE("a call that a capture forbids fails, and so does the capture") {
  Capturing test;
  CUstream other = nullptr;
  CUevent event = nullptr;
  require_success(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  require_success(cuEventCreate(&event, 0));
  CUdeviceptr address = 0;
  CUmodule module = nullptr;
  void* pinned = nullptr;
  uint32_t host = 0;
  const std::vector<std::function<CUresult()>> calls = {
      [&] { return cuStreamSynchronize(test.stream); },
      [&] { return cuStreamSynchronize(other); },
      [&] { return cuEventSynchronize(event); },
      [&] { return cuEventQuery(event); },
      [&] { return cuEventRecord(event, test.stream); },
      [&] { return cuMemAlloc_v2(&address, 4); },
      [&] { return cuMemFree_v2(test.word); },
      [&] { return cuMemFreeAsync(test.word, other); },
      [&] { return cuMemAllocHost_v2(&pinned, 4); },
      [&] { return cuMemcpyDtoHAsync_v2(&host, test.word, 4, test.stream); },
      [&] { return cuModuleLoadDataEx(&module, module_text("").c_str(), 0, nullptr, nullptr); }};
  for (size_t i = 0; i < calls.size(); ++i) {
    CAPTURE(i);
    require_success(cuStreamBeginCapture_v2(test.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    check_fault(calls[i](), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, {"being captured"});
    CUstreamCaptureStatus status{};
    require_success(cuStreamIsCapturing(test.stream, &status));
    CHECK(status == CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    check_fault(test.launch(test.stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    check_fault(test.end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(test.graph == nullptr);
  }
}

TEST_CASE("the modes of a capture and of a thread say whether an unsafe call is allowed") {
  Capturing test;
  // For each mode of the capture, a letter for each of the thread: allowed, or forbidden.
  const auto table = [&](std::launch thread) {
    std::string found;
    for (unsigned capture = 0; capture < 3; ++capture) {
      for (unsigned mode = 0; mode < 3; ++mode) {
        require_success(cuStreamBeginCapture_v2(test.stream, CUstreamCaptureMode{capture}));
        const CUresult result =
            std::async(thread, allocate_in_mode, CUstreamCaptureMode{mode}).get();
        CHECK((test.end() == CUDA_SUCCESS) == (result == CUDA_SUCCESS));
        found += result == CUDA_SUCCESS ? 'a' : 'f';
      }
      found += ' ';
    }
    return found;
  };
  CHECK(table(std::launch::deferred) == "ffa ffa aaa ");
  CHECK(table(std::launch::async) == "faa aaa aaa ");
}

TEST_CASE("the default stream cannot be used while a blocking one is captured") {
  Capturing test(0);
  check_fault(cuStreamBeginCapture_v2(nullptr, CU_STREAM_CAPTURE_MODE_RELAXED),
              CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CUstreamCaptureStatus status{};
  require_success(cuStreamBeginCapture_v2(test.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  check_fault(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  require_success(test.launch(test.stream));
  check_fault(test.launch(nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  check_fault(test.end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_CASE("a context that is made has its own streams, and is current until it is destroyed") {
  const Capturing primary;
  CUcontext before = nullptr, made = nullptr, found = nullptr;
  require_success(cuCtxGetCurrent(&before));
  require_success(cuCtxCreate_v4(&made, nullptr, 0, 3));
  CUdevice device = 0;
  require_success(cuCtxGetDevice(&device));
  CHECK(device == 3);
  require_success(cuStreamGetCtx(primary.stream, &found));
  CHECK(found == before);
  check_fault(cuStreamSynchronize(primary.stream), CUDA_ERROR_INVALID_HANDLE);
  check_fault(cuCtxDestroy_v2(before), CUDA_ERROR_INVALID_CONTEXT, {"primary"});
  require_success(cuCtxDestroy_v2(made));
  require_success(cuCtxGetCurrent(&found));
  CHECK(found == before);
  check_fault(cuCtxPushCurrent_v2(made), CUDA_ERROR_INVALID_CONTEXT);
}
