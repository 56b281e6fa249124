// The part of the CUDA driver's interface that heddle calls and its simulator exports. It is
// declared here so that both build without CUDA; a test compares it with NVIDIA's own header.
#pragma once

#include <cstddef>
#include <cstdint>

// Global, so that they are the types of cuda.h and of the public header.
struct CUctx_st;
struct CUstream_st;

/// What the simulator counted on one stream.
struct HeddleSimCounters {
  uint64_t instructions = 0;
  uint64_t matrix_instructions = 0;
  uint64_t global_sectors = 0;
  uint64_t global_bytes_used = 0;
  uint64_t global_sector_requests = 0;
  uint64_t stored_sectors = 0;
  uint64_t stored_bytes = 0;
  uint64_t shared_passes = 0;
  uint64_t shared_ideal_passes = 0;
  double worst_workgroup_sector_use = 1;
};

// clang-format off
// Each list of constants holds X(name, value).
#define HEDDLE_CUDA_RESULTS(X) \
  X(CUDA_SUCCESS, 0) \
  X(CUDA_ERROR_INVALID_VALUE, 1) \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
  X(CUDA_ERROR_NOT_INITIALIZED, 3) \
  X(CUDA_ERROR_STUB_LIBRARY, 34) \
  X(CUDA_ERROR_NO_DEVICE, 100) \
  X(CUDA_ERROR_INVALID_DEVICE, 101) \
  X(CUDA_ERROR_INVALID_IMAGE, 200) \
  X(CUDA_ERROR_INVALID_CONTEXT, 201) \
  X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209) \
  X(CUDA_ERROR_ECC_UNCORRECTABLE, 214) \
  X(CUDA_ERROR_INVALID_PTX, 218) \
  X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222) \
  X(CUDA_ERROR_CONTAINED, 226) \
  X(CUDA_ERROR_INVALID_HANDLE, 400) \
  X(CUDA_ERROR_ILLEGAL_STATE, 401) \
  X(CUDA_ERROR_NOT_FOUND, 500) \
  X(CUDA_ERROR_NOT_READY, 600) \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700) \
  X(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 701) \
  X(CUDA_ERROR_LAUNCH_TIMEOUT, 702) \
  X(CUDA_ERROR_ASSERT, 710) \
  X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714) \
  X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715) \
  X(CUDA_ERROR_MISALIGNED_ADDRESS, 716) \
  X(CUDA_ERROR_INVALID_ADDRESS_SPACE, 717) \
  X(CUDA_ERROR_INVALID_PC, 718) \
  X(CUDA_ERROR_LAUNCH_FAILED, 719) \
  X(CUDA_ERROR_NOT_SUPPORTED, 801) \
  X(CUDA_ERROR_MPS_CLIENT_TERMINATED, 810) \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901) \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906) \
  X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908) \
  X(CUDA_ERROR_UNKNOWN, 999)

#define HEDDLE_CUDA_DEVICE_ATTRIBUTES(X) \
  X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5) \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 6) \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 7) \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
  X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18) \
  X(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 33) \
  X(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 34) \
  X(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 50) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 115)

#define HEDDLE_CUDA_FUNCTION_ATTRIBUTES(X) X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)
#define HEDDLE_CUDA_JIT_OPTIONS(X) \
  X(CU_JIT_ERROR_LOG_BUFFER, 5) X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)
#define HEDDLE_CUDA_POOL_ATTRIBUTES(X) X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)
#define HEDDLE_CUDA_CAPTURE_MODES(X) \
  X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0) X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1) \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)
#define HEDDLE_CUDA_CAPTURE_STATUSES(X) \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0) X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1) \
  X(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)
#define HEDDLE_CUDA_MAP_TYPES(X) \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0) X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1) \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)
#define HEDDLE_CUDA_MAP_INTERLEAVES(X) X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0)
#define HEDDLE_CUDA_MAP_SWIZZLES(X) \
  X(CU_TENSOR_MAP_SWIZZLE_NONE, 0) X(CU_TENSOR_MAP_SWIZZLE_32B, 1) \
  X(CU_TENSOR_MAP_SWIZZLE_64B, 2) X(CU_TENSOR_MAP_SWIZZLE_128B, 3)
#define HEDDLE_CUDA_MAP_PROMOTIONS(X) X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)
#define HEDDLE_CUDA_MAP_FILLS(X) X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)
#define HEDDLE_CUDA_FLAGS(X) \
  X(CU_STREAM_NON_BLOCKING, 1) X(CU_EVENT_DEFAULT, 0) X(CU_EVENT_DISABLE_TIMING, 2) \
  X(CU_MEM_ALLOCATION_TYPE_PINNED, 1) X(CU_MEM_LOCATION_TYPE_DEVICE, 1)

// X(exported name, (parameters)). Each returns a CUresult, and is in every driver since CUDA 12.0.
#define HEDDLE_CUDA_FUNCTIONS(X) \
  X(cuInit, (unsigned flags)) \
  X(cuDriverGetVersion, (int* version)) \
  X(cuGetErrorName, (CUresult error, const char** name)) \
  X(cuGetErrorString, (CUresult error, const char** text)) \
  X(cuDeviceGetCount, (int* count)) \
  X(cuDeviceGet, (CUdevice* device, int ordinal)) \
  X(cuDeviceGetName, (char* name, int capacity, CUdevice device)) \
  X(cuDeviceGetAttribute, (int* value, CUdevice_attribute attribute, CUdevice device)) \
  X(cuDeviceTotalMem_v2, (size_t* bytes, CUdevice device)) \
  X(cuDevicePrimaryCtxRetain, (CUcontext* context, CUdevice device)) \
  X(cuDevicePrimaryCtxRelease_v2, (CUdevice device)) \
  X(cuCtxPushCurrent_v2, (CUcontext context)) \
  X(cuCtxPopCurrent_v2, (CUcontext* context)) \
  X(cuCtxGetDevice, (CUdevice* device)) \
  X(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode* mode)) \
  X(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* status)) \
  X(cuStreamGetCtx, (CUstream stream, CUcontext* context)) \
  X(cuStreamCreate, (CUstream* stream, unsigned flags)) \
  X(cuStreamDestroy_v2, (CUstream stream)) \
  X(cuCtxSynchronize, ()) \
  X(cuStreamSynchronize, (CUstream stream)) \
  X(cuEventCreate, (CUevent* event, unsigned flags)) \
  X(cuEventDestroy_v2, (CUevent event)) \
  X(cuEventRecord, (CUevent event, CUstream stream)) \
  X(cuEventQuery, (CUevent event)) \
  X(cuEventSynchronize, (CUevent event)) \
  X(cuEventElapsedTime, (float* milliseconds, CUevent start, CUevent end)) \
  X(cuMemAlloc_v2, (CUdeviceptr* address, size_t bytes)) \
  X(cuMemFree_v2, (CUdeviceptr address)) \
  X(cuMemGetInfo_v2, (size_t* free, size_t* total)) \
  X(cuMemPoolCreate, (CUmemoryPool* pool, const CUmemPoolProps* properties)) \
  X(cuMemPoolDestroy, (CUmemoryPool pool)) \
  X(cuMemPoolSetAttribute, (CUmemoryPool pool, CUmemPool_attribute attribute, void* value)) \
  X(cuMemPoolTrimTo, (CUmemoryPool pool, size_t bytes_to_keep)) \
  X(cuMemAllocFromPoolAsync, \
    (CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream)) \
  X(cuMemFreeAsync, (CUdeviceptr address, CUstream stream)) \
  X(cuMemAllocHost_v2, (void** memory, size_t bytes)) \
  X(cuMemFreeHost, (void* memory)) \
  X(cuMemcpyHtoDAsync_v2, (CUdeviceptr to, const void* from, size_t bytes, CUstream stream)) \
  X(cuMemcpyDtoHAsync_v2, (void* to, CUdeviceptr from, size_t bytes, CUstream stream)) \
  X(cuMemcpyDtoDAsync_v2, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)) \
  X(cuModuleLoadDataEx, \
    (CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values)) \
  X(cuModuleUnload, (CUmodule module)) \
  X(cuModuleGetFunction, (CUfunction* function, CUmodule module, const char* name)) \
  X(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute attribute, int value)) \
  X(cuLaunchKernel, \
    (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
     unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, \
     void** arguments, void** extra)) \
  X(cuGraphCreate, (CUgraph* graph, unsigned flags)) \
  X(cuGraphDestroy, (CUgraph graph)) \
  X(cuGraphAddKernelNode_v2, \
    (CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t count, \
     const CUDA_KERNEL_NODE_PARAMS* launch)) \
  X(cuGraphAddEventRecordNode, \
    (CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t count, \
     CUevent event)) \
  X(cuGraphInstantiateWithFlags, \
    (CUgraphExec* executable, CUgraph graph, unsigned long long flags)) \
  X(cuGraphExecDestroy, (CUgraphExec executable)) \
  X(cuGraphLaunch, (CUgraphExec executable, CUstream stream))

// A driver that lacks these still opens, and its cards have no `tensor_copies`.
#define HEDDLE_CUDA_OPTIONAL_FUNCTIONS(X) \
  X(cuTensorMapEncodeTiled, \
    (CUtensorMap* map, CUtensorMapDataType type, uint32_t rank, void* address, \
     const uint64_t* sizes, const uint64_t* strides, const uint32_t* box, const uint32_t* steps, \
     CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, \
     CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill))

// The simulator also exports these, for programs that embed heddle.
#define HEDDLE_CUDA_EMBEDDER_FUNCTIONS(X) \
  X(cuCtxCreate_v4, \
    (CUcontext* context, CUctxCreateParams* parameters, unsigned flags, CUdevice device)) \
  X(cuCtxDestroy_v2, (CUcontext context)) \
  X(cuCtxGetCurrent, (CUcontext* context)) \
  X(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode)) \
  X(cuStreamEndCapture, (CUstream stream, CUgraph* graph))
// clang-format on

namespace heddle::detail::inline runtime {

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the driver's names and sizes.
#define HEDDLE_ENUMERATOR(name, value) name = (value),
enum CUresult : unsigned { HEDDLE_CUDA_RESULTS(HEDDLE_ENUMERATOR) };
enum CUdevice_attribute : unsigned { HEDDLE_CUDA_DEVICE_ATTRIBUTES(HEDDLE_ENUMERATOR) };
enum CUfunction_attribute : unsigned { HEDDLE_CUDA_FUNCTION_ATTRIBUTES(HEDDLE_ENUMERATOR) };
enum CUjit_option : unsigned { HEDDLE_CUDA_JIT_OPTIONS(HEDDLE_ENUMERATOR) };
enum CUmemPool_attribute : unsigned { HEDDLE_CUDA_POOL_ATTRIBUTES(HEDDLE_ENUMERATOR) };
enum CUstreamCaptureMode : unsigned { HEDDLE_CUDA_CAPTURE_MODES(HEDDLE_ENUMERATOR) };
enum CUstreamCaptureStatus : unsigned { HEDDLE_CUDA_CAPTURE_STATUSES(HEDDLE_ENUMERATOR) };
enum CUtensorMapDataType : unsigned { HEDDLE_CUDA_MAP_TYPES(HEDDLE_ENUMERATOR) };
enum CUtensorMapInterleave : unsigned { HEDDLE_CUDA_MAP_INTERLEAVES(HEDDLE_ENUMERATOR) };
enum CUtensorMapSwizzle : unsigned { HEDDLE_CUDA_MAP_SWIZZLES(HEDDLE_ENUMERATOR) };
enum CUtensorMapL2promotion : unsigned { HEDDLE_CUDA_MAP_PROMOTIONS(HEDDLE_ENUMERATOR) };
enum CUtensorMapFloatOOBfill : unsigned { HEDDLE_CUDA_MAP_FILLS(HEDDLE_ENUMERATOR) };
enum CudaFlag : unsigned { HEDDLE_CUDA_FLAGS(HEDDLE_ENUMERATOR) };
#undef HEDDLE_ENUMERATOR

using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUcontext = CUctx_st*;
using CUstream = CUstream_st*;
using CUevent = struct CUevent_st*;
using CUmemoryPool = struct CUmemPoolHandle_st*;
using CUmodule = struct CUmod_st*;
using CUfunction = struct CUfunc_st*;
using CUkernel = struct CUkern_st*;
using CUgraph = struct CUgraph_st*;
using CUgraphNode = struct CUgraphNode_st*;
using CUgraphExec = struct CUgraphExec_st*;

struct CUctxCreateParams;

struct alignas(128) CUtensorMap {
  uint64_t opaque[16];
};

struct CUmemLocation {
  unsigned type;
  int id;
};

struct CUmemPoolProps {
  unsigned allocType;
  unsigned handleTypes;
  CUmemLocation location;
  void* win32SecurityAttributes;
  unsigned char reserved[64];  ///< Later drivers name some of these, and take 0 as the default.
};

struct CUDA_KERNEL_NODE_PARAMS {
  CUfunction func;
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  void** kernelParams;
  void** extra;
  CUkernel kern;
  CUcontext ctx;
};
// NOLINTEND(readability-identifier-naming, performance-enum-size)

// Only the simulator exports these.
extern "C" {
/// The text of the last error returned to the calling thread, with the PTX line. Empty if none.
const char* heddleSimFault();
/// Gives the stream's totals, and resets them.
CUresult heddleSimCounters(CUstream stream, HeddleSimCounters* out);
}

}  // namespace heddle::detail::inline runtime
