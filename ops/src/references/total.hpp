// The host's counterpart of loops/monoid.hpp.
#pragma once

#include "heddle/ops/references.hpp"

namespace heddle::ops {

/// The values so far, folded by add, mul, min or max in a type.
class HostTotal {
 public:
  HostTotal(std::string_view fold, Scalar type) : fold_(fold), type_(type), whole_(fold == "mul") {}

  void add(double value);
  Estimate total() const;

 private:
  Estimate product() const;

  std::string fold_;
  Scalar type_;
  uint64_t whole_;
  double count_ = 0;
  Terms terms_;
  double converted_ = 0;
  double exponent_ = 0, sign_ = 1;  ///< Of a product, which could leave even a double's range.
  double extreme_ = 0;
};

}  // namespace heddle::ops
