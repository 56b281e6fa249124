#pragma once

#include <span>
#include <vector>

#include "heddle/registry/estimate.hpp"

namespace heddle::detail {

/// Softmax on the host, bounded for a kernel that may take the logits in any order and pieces.
std::vector<Estimate> softmax_on_host(std::span<const Estimate> logits);

}  // namespace heddle::detail
