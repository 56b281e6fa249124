#pragma once

#include <memory>

#include "backend.hpp"

namespace heddle::detail::inline runtime {

/// With a target, it runs the programs as legalised for that. With null, as they were written.
std::unique_ptr<Backend> open_reference(const Target* target, const DeviceOptions& options);
DeviceInfo reference_info(const Target* target);

}  // namespace heddle::detail::inline runtime
