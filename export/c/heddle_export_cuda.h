/* Runs an export with the CUDA driver API, in the context that is current. */
#ifndef HEDDLE_EXPORT_CUDA_H
#define HEDDLE_EXPORT_CUDA_H

#include <cuda.h>

#include "heddle_export.h"

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

typedef struct {
  CUmodule module;
  CUfunction function;
} heddle_cu_kernel;

static inline void heddle_cu_unload(const heddle_export* exported, heddle_cu_kernel* kernels) {
  for (uint32_t i = 0; i < exported->kernel_count; ++i) {
    if (kernels[i].module) cuModuleUnload(kernels[i].module);
    kernels[i].module = NULL;
  }
}

static inline CUresult heddle_cu_load_one(const heddle_kernel* kernel, heddle_cu_kernel* loaded) {
  CUmodule module = NULL;
  CUresult result = cuModuleLoadDataEx(&module, kernel->code, 0, NULL, NULL);
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_IMAGE)
    result = cuModuleLoadDataEx(&module, kernel->ptx, 0, NULL, NULL);
  if (result != CUDA_SUCCESS) return result;
  loaded->module = module;
  result = cuModuleGetFunction(&loaded->function, module, kernel->entry);
  if (result != CUDA_SUCCESS || kernel->dynamic_shared_bytes == 0) return result;
  return cuFuncSetAttribute(loaded->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                            (int)kernel->dynamic_shared_bytes);
}

/* Fills `kernel_count` places, or fails and keeps nothing. A later card than the export's own gets
 * the PTX. */
static inline CUresult heddle_cu_load(const heddle_export* exported, heddle_cu_kernel* kernels) {
  CUresult result = CUDA_SUCCESS;
  for (uint32_t i = 0; i < exported->kernel_count; ++i) kernels[i].module = NULL;
  for (uint32_t i = 0; i < exported->kernel_count && result == CUDA_SUCCESS; ++i)
    result = heddle_cu_load_one(&exported->kernels[i], &kernels[i]);
  if (result != CUDA_SUCCESS) heddle_cu_unload(exported, kernels);
  return result;
}

/* Only launches, so the stream may be being captured. `buffers` has `buffer_count` addresses. */
static inline CUresult heddle_cu_launch(const heddle_export* exported, const uint64_t* values,
                                        heddle_stage stage, const heddle_cu_kernel* kernels,
                                        const CUdeviceptr* buffers, CUstream stream) {
  for (uint32_t i = 0; i < exported->buffer_count; ++i) {
    const heddle_buffer* buffer = &exported->buffers[i];
    if (buffer->used_in[stage] && buffers[i] % buffer->alignment != 0)
      return CUDA_ERROR_INVALID_VALUE;
  }
  heddle_dispatch dispatch;
  for (dispatch.launch = NULL; heddle_next(exported, values, stage, &dispatch);) {
    const heddle_kernel* kernel = &exported->kernels[dispatch.kernel];
    CUdeviceptr addresses[HEDDLE_MOST_ARGUMENTS];
    void* arguments[2 * HEDDLE_MOST_ARGUMENTS];
    for (uint32_t i = 0; i < kernel->binding_count; ++i) {
      addresses[i] = buffers[dispatch.bindings[i].buffer] + values[dispatch.bindings[i].offset];
      arguments[i] = &addresses[i];
    }
    for (uint32_t i = 0; i < kernel->param_count; ++i)
      arguments[kernel->binding_count + i] = &dispatch.params[i];
    const CUresult result = cuLaunchKernel(
        kernels[dispatch.kernel].function, dispatch.groups[0], dispatch.groups[1],
        dispatch.groups[2], kernel->invocations, 1, 1, kernel->dynamic_shared_bytes, stream,
        kernel->binding_count + kernel->param_count == 0 ? NULL : arguments, NULL);
    if (result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

/* NOLINTEND(modernize-*, readability-identifier-naming) */
#endif
