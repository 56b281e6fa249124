// Error bounds for long sums. docs/writing-an-op.md says what they assume.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "heddle/registry/estimate.hpp"

namespace heddle {

/// Independent errors pass this many times their root sum of squares once in 10¹³ (Hoeffding).
inline constexpr double kDeviations = 8;

/// What rounding to the digits of a float type adds to a value that keeps the range of f32.
double change_to_digits(Scalar type, double value);
/// `dot`, for kernels that round `b` in that way, as the built-in loops do.
Estimate dot_in_range(std::span<const double> a, std::span<const double> b, Scalar b_type,
                      Precision precision = Precision::exact);

/// The terms of a sum, in their order. Each bound is the worst case, or for a long sum a smaller
/// one: the most that errors of one sign can give, plus `kDeviations` of independent ones.
class Terms {
 public:
  void add(double term) {
    ++count_;
    sum_ += term;
    magnitude_ += std::abs(term);
    squares_ += term * term;
    lowest_ = std::min(lowest_, sum_);
    highest_ = std::max(highest_, sum_);
    partial_sums_ += std::max(sum_ - lowest_, highest_ - sum_);
  }

  double sum() const { return sum_; }
  double magnitude() const { return magnitude_; }
  /// The largest sum of neighbouring terms.
  double largest_run() const { return highest_ - lowest_; }

  /// Of the sum, if each term is first multiplied by an unknown factor from -1 to 1.
  double weighted_bound() const {
    return std::min(magnitude_, largest_run() + kDeviations * std::sqrt(squares_));
  }

  /// Of the error of adding them in f32, in any order.
  double rounding_bound() const {
    // Matrix units truncate, so that every partial sum may lose a whole ulp towards zero.
    const double biased = partial_sums_;
    // No partial sum is larger than all the terms of one sign, and each is rounded by half an ulp.
    const double unbiased = kDeviations * std::sqrt(count_) * (magnitude_ + std::abs(sum_)) / 4;
    return std::min(std::expm1(count_ * kF32Ulp) * magnitude_, (biased + unbiased) * kF32Ulp) +
           count_ * FLT_MIN;
  }

 private:
  double count_ = 0, sum_ = 0, magnitude_ = 0, squares_ = 0;
  double lowest_ = 0, highest_ = 0;  ///< Of the sums so far.
  double partial_sums_ = 0;          ///< For each term, the largest run that ends with it.
};

}  // namespace heddle
