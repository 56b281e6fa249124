// Dividing the caller's scratch buffer.
#pragma once

#include "heddle/graph/tensor.hpp"
#include "heddle/registry/op.hpp"

namespace heddle::detail::inline graph {

/// The size of a buffer that holds parts of these sizes, each aligned.
uint64_t padded_sum(const std::vector<uint64_t>& parts);
/// A view for each part. Fails if it is too small or misaligned.
std::vector<Buffer> divide_scratch(const Buffer& scratch, const std::vector<uint64_t>& parts);
/// Fails if the bytes that the parts take lie anywhere within one of the tensors.
void check_apart(const Buffer& scratch, const std::vector<uint64_t>& parts,
                 const Named<Tensor>& tensors);

}  // namespace heddle::detail::inline graph
