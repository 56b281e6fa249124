// Tensors to and from other libraries, with no copy. This needs dlpack.h 1.0 or later.
#pragma once

// A framework's own copy of it, included first, will do.
#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#include <cstddef>
#include <optional>

#include "heddle/graph/tensor.hpp"

namespace heddle {

// These take `managed` over, even if they fail, and call its deleter exactly once.
/// Its memory must be on the card of this CUDA device. The deleter is called once the tensor's
/// views have gone, and the device's stream has finished the work that it had then.
Tensor from_dlpack(const Device& device, DLManagedTensorVersioned* managed);
/// Its memory must be the host's, contiguous, and left as it is while the result lives.
HostTensor from_dlpack(DLManagedTensorVersioned* managed);

// The same for memory that the caller keeps alive.
Tensor from_dlpack(const Device& device, const DLTensor& borrowed);
HostTensor from_dlpack(const DLTensor& borrowed);

// The result keeps the memory until its deleter is called. DLPack has no type for a format other
// than unscaled fp8, so those go a `plane` at a time.
/// The tensor must be on a CUDA device. Its contents are ready in the order of that one's stream.
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const Tensor& tensor,
                                                  std::optional<size_t> plane = {});
/// It is marked read-only.
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const HostTensor& tensor,
                                                  std::optional<size_t> plane = {});

}  // namespace heddle
