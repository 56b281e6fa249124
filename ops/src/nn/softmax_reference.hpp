#pragma once

#include <span>
#include <vector>

#include "heddle/registry/estimate.hpp"

namespace heddle::detail::inline ops {

struct HostSoftmax {
  std::vector<Estimate> shares;  ///< With the errors that are each one's own.
  double rescaling = 0;          ///< The relative error that runs of shares have in common.
  double normalising = 0;        ///< And that all of them have.

  /// With all of its errors.
  Estimate share(size_t i) const;
};

/// Softmax on the host, bounded for a kernel that may take the logits in any order and pieces.
HostSoftmax softmax_on_host(std::span<const Estimate> logits);

}  // namespace heddle::detail::inline ops
