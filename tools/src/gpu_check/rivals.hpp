// Other libraries' code for the same rows. Where one is missing, the error says so.
#pragma once

#include "../output.hpp"
#include "timing.hpp"
#include "workload.hpp"

namespace heddle::tools {

/// The product as cuBLAS can compute it: with f16 in place of a weight format.
Row for_cublas(Row row);
/// cuBLAS on such a workload, on a CUDA device's own stream. The workload must outlive it.
Contender cublas_contender(const Device& device, const Workload& workload);

/// Checks and times PyTorch's attention in a process of its own. Gives a `name` for each back end
/// that PyTorch offers, with its `ms` or its `problem`.
Json time_pytorch(const Device& device, const AttentionSizes& sizes, double seconds);

}  // namespace heddle::tools
