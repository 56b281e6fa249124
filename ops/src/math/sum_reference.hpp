#pragma once

#include <cfloat>
#include <cmath>

#include "heddle/registry/estimate.hpp"

namespace heddle::detail {

/// Terms added in any order in f32.
inline Estimate sum_on_host(std::span<const Estimate> terms) {
  Estimate sum;
  double magnitude = 0;
  for (const Estimate& term : terms) {
    sum = {sum.value + term.value, sum.error + term.error};
    magnitude += std::abs(term.value) + term.error;
  }
  const auto count = double(terms.size());
  return {sum.value, sum.error + std::expm1(count * kF32Ulp) * magnitude + count * FLT_MIN};
}

}  // namespace heddle::detail
