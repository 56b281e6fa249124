#include "export/c/heddle_export_cuda.h"
#include "exported.hpp"

namespace heddle::testing {

void run_on_simulator(const heddle_export& exported, const uint64_t* values, Memories& memories) {
  const auto check = [](CUresult result) { REQUIRE(result == CUDA_SUCCESS); };
  constexpr CUdevice kSm80 = 1;
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, kSm80));
  check(cuCtxPushCurrent(context));
  CUstream stream = nullptr;
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  std::vector<CUdeviceptr> buffers;
  for (const std::vector<std::byte>& memory : memories) {
    check(cuMemAlloc(&buffers.emplace_back(), memory.size()));
    check(cuMemcpyHtoDAsync(buffers.back(), memory.data(), memory.size(), stream));
  }
  std::vector<heddle_cu_kernel> kernels(exported.kernel_count);
  check(heddle_cu_load(&exported, kernels.data()));
  for (const heddle_stage stage : {heddle_prepare, heddle_run})
    check(heddle_cu_launch(&exported, values, stage, kernels.data(), buffers.data(), stream));
  for (size_t i = 0; i < memories.size(); ++i)
    check(cuMemcpyDtoHAsync(memories[i].data(), buffers[i], memories[i].size(), stream));
  check(cuStreamSynchronize(stream));

  heddle_cu_unload(&exported, kernels.data());
  for (const CUdeviceptr buffer : buffers) check(cuMemFree(buffer));
  check(cuStreamDestroy(stream));
  check(cuCtxPopCurrent(&context));
  check(cuDevicePrimaryCtxRelease(kSm80));
}

}  // namespace heddle::testing
