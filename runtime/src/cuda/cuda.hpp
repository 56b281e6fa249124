#pragma once

#include <optional>
#include <vector>

#include "backend.hpp"

namespace heddle {
struct CudaHandles;
}

namespace heddle::detail::inline runtime {

class CudaContext;
struct CudaDriver;

/// Where there are none, it fails and says why.
std::vector<DeviceInfo> list_cuda_devices();
/// Empty if the library is missing.
std::vector<DeviceInfo> list_cuda_simulator();

/// In its primary context, unless another is adopted.
Device open_card(const CudaDriver& driver, size_t index, const DeviceOptions& options,
                 const CudaHandles* adopted = nullptr);
/// With no index, the first card that works.
Device open_cuda(std::optional<int64_t> index, const DeviceOptions& options);
/// With no target, sm_80.
Device open_cuda_simulator(const Target* target, const DeviceOptions& options);

/// A CUDA device's context, with its own table of driver functions, where tests inject faults.
CudaContext& cuda_context(const Device& device);
const std::shared_ptr<CudaContext>& shared_cuda_context(const Device& device);

}  // namespace heddle::detail::inline runtime
