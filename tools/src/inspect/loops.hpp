#pragma once

#include <optional>

#include "listing.hpp"

namespace heddle::tools {

/// Some of a listing's instructions, by their places in it, in order.
using Places = std::vector<size_t>;

struct Loop {
  Places body;  ///< Those of its inner loops among them, once each.
  std::optional<size_t> parent;
  uint32_t depth = 0;
};

/// The natural loops, each before those inside it.
std::vector<Loop> find_loops(const Listing& listing);

/// The loop with the most matrix instructions or, in a kernel with none, the most arithmetic. Of
/// equals it is the shortest. Of nested loops it is the innermost that both holds that work and
/// loads its operands from global memory, so that the cost of feeding the work is never left out.
std::optional<size_t> find_main_loop(const Listing& listing, const std::vector<Loop>& loops);

size_t count(const Listing& listing, const Places& places, Instruction::Kind kind);

}  // namespace heddle::tools
