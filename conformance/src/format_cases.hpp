// Cases that prove a format of a user's own in the built-in ops.
#pragma once

#include <vector>

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline conformance {

/// The formats that are not built in.
std::vector<Element> added_formats(const Formats& formats);

/// None, unless the op is a built-in one that reads or writes weights.
std::vector<Case> format_cases(const OpEntry& op, const Element& format, const Formats& formats);

/// Fails as `unsupported` if the format cannot make the random data that those cases need.
void require_random_data(const Element& format);

}  // namespace heddle::detail::inline conformance
