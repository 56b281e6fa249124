#pragma once

#include <functional>

#include "reference/address_space.hpp"
#include "reference/registers.hpp"

namespace heddle::detail::inline runtime {

/// Gives the bytes of an access that this invocation makes.
using Resolve = std::function<std::byte*(uint32_t lane, const Request& request)>;

/// Runs one matrix instruction for the subgroup or warpgroup that starts at invocation `first`.
void run_matrix_op(const Program& program, Id id, uint32_t first, Registers& registers,
                   const Resolve& resolve);

}  // namespace heddle::detail::inline runtime
