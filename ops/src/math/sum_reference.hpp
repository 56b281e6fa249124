#pragma once

#include "heddle/registry/terms.hpp"

namespace heddle::detail::inline ops {

/// Terms added in any order in f32.
inline Estimate sum_on_host(std::span<const Estimate> terms) {
  Terms values;
  double inherited = 0;
  for (const Estimate& term : terms) {
    values.add(term.value);
    inherited += term.error;
  }
  return {values.sum(),
          inherited * std::exp(double(terms.size()) * kF32Ulp) + values.rounding_bound()};
}

}  // namespace heddle::detail::inline ops
