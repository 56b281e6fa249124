// Splitting a weight among devices, with no requantising. docs/multi-device.md shows it in use.
// An axis is counted from the first, or if negative from the last.
#pragma once

#include <cstdint>
#include <vector>

#include "heddle/tensor/host_tensor.hpp"

namespace heddle {

/// The axis can be cut at each multiple of this, and at its end. Fails for the columns of a GPTQ
/// layer with `g_idx`, whose groups are not runs of columns.
int64_t cut_step(const TensorType& type, int axis);

/// `parts + 1` cuts from 0 to `length`, which share out its blocks of `step` as evenly as can be.
/// Fails if a part would be empty.
std::vector<int64_t> balanced_cuts(int64_t length, int64_t step, int64_t parts);

/// The part between two cuts, in the same format. It decodes to exactly the values that the whole
/// has there. A scale that spans the axis goes to every part. Bytes that lie together are shared
/// with `whole`, and the rest are copied.
HostTensor shard(const HostTensor& whole, int axis, int64_t start, int64_t stop);

}  // namespace heddle
