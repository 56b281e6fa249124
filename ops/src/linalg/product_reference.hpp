#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline ops {

/// The sums of a product of two operands, bounded for the units that may make them.
class HostProduct {
 public:
  HostProduct(const OpCall& call, std::string_view a, std::string_view b);

  Estimate operator()(std::span<const double> a, std::span<const double> b) const;

 private:
  Scalar activations_;
  Precision precision_;
  bool on_fp8_units_;
};

}  // namespace heddle::detail::inline ops
