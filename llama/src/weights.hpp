// Weights in the form that the device reads fastest, in the memory that ggml gave them.
#pragma once

#include "heddle/graph/tensor.hpp"
#include "tensors.hpp"

namespace heddle::llama {

/// Empty if the tensor is to stay as it is.
std::optional<Element> repacked_element_of(const Node& tensor, const Target& target);

/// What a contiguous tensor takes, with its planes one after another.
uint64_t bytes_for(const TensorType& type);
Tensor tensor_in(const Buffer& memory, const TensorType& type);

/// The bytes that `repack` was given, when it made `repacked` of this element.
std::vector<std::byte> unpacked(const Device& device, const HostTensor& repacked,
                                const Element& element);

}  // namespace heddle::llama
