#pragma once

#include "backend.hpp"

namespace heddle::detail::inline runtime {

/// Runs a launch on host allocations. A fault in the program is an `ErrorKind::check`.
void interpret(const Launch& launch, const std::function<void(std::string_view)>& on_print);

}  // namespace heddle::detail::inline runtime
