// The conformance cases of the ops that hold several linear layers.
#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline ops {

std::vector<Case> linear_pair_cases();
std::vector<Case> linear_triple_cases();
std::vector<Case> gated_linear_cases();
std::vector<Case> expert_linear_cases();

}  // namespace heddle::detail::inline ops
