#include "references/total.hpp"

namespace heddle::ops {

void HostTotal::add(double value) {
  ++count_;
  if (fold_ == "min" || fold_ == "max") {
    const bool wins = fold_ == "min" ? value < extreme_ : value > extreme_;
    if (count_ == 1 || wins || std::isnan(value)) extreme_ = value;
  } else if (type_ != f32) {
    const auto bits = uint64_t(int64_t(value));
    whole_ = fold_ == "add" ? whole_ + bits : whole_ * bits;
  } else if (fold_ == "add") {
    terms_.add(value);
    converted_ += rounded(value).error;
  } else {
    exponent_ += std::log2(std::abs(value));
    sign_ *= std::copysign(1.0, value);
  }
}

Estimate HostTotal::total() const {
  if (fold_ == "min" || fold_ == "max") {
    // A comparison may take a subnormal number for 0.
    return {extreme_, type_ == f32 && std::abs(extreme_) < FLT_MIN ? 2 * FLT_MIN : 0};
  }
  if (type_ == i64) return double(int64_t(whole_));
  if (type_ != f32) return from_bits(type_, uint32_t(whole_));
  return fold_ == "add" ? Estimate(terms_.sum(), converted_ + terms_.rounding_bound()) : product();
}

/// Each factor may be rounded as it is converted, and again as it is multiplied.
Estimate HostTotal::product() const {
  const double size = std::exp2(exponent_);
  return {sign_ * size,
          std::isfinite(size) ? size * std::expm1(2 * count_ * kF32Ulp) + FLT_MIN : 0};
}

}  // namespace heddle::ops
