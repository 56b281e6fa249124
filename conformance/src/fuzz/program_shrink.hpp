#pragma once

#include <functional>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline conformance {

/// Offers programs with blocks, stores or steps of arithmetic left out, until one is taken. Guards
/// stay whole, but a barrier or a first store may go: the interpreter must still accept an offer.
void offer_smaller(const Program& program, const std::function<bool(Program smaller)>& offer);

}  // namespace heddle::detail::inline conformance
