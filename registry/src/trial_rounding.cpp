#include "heddle/registry/detail/trial_rounding.hpp"

#include <cmath>
#include <utility>

namespace heddle::detail::inline registry {
namespace {

thread_local TrialRounding* current = nullptr;

}  // namespace

TrialRounding::TrialRounding(uint32_t seed)
    : towards_zero_(seed == 0), engine_(seed), outer_(std::exchange(current, this)) {}

TrialRounding::~TrialRounding() { current = outer_; }

Estimate TrialRounding::apply(Estimate result) {
  if (current == nullptr || !std::isfinite(result.error)) return result;
  const bool down = current->towards_zero_ ? result.value > 0 : current->engine_() % 2 == 0;
  return result.value + (down ? -result.error : result.error);
}

}  // namespace heddle::detail::inline registry
