#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "heddle/codegen/codegen.hpp"

namespace heddle::detail::inline runtime {

/// What a driver says of a pipeline through `VK_KHR_pipeline_executable_properties`.
struct PipelineFacts {
  uint32_t subgroup_size = 0;
  std::vector<std::pair<std::string, double>> statistics;
  std::vector<std::pair<std::string, std::string>> texts;  ///< Such as its assembly, by name.
};

/// A Vulkan driver as a compiler alone. It runs nothing, so it needs no hardware behind it.
struct DriverCompiler {
  std::string description;
  Target target;
  /// Null if the driver does not offer the extension.
  std::function<PipelineFacts(const LegalProgram&)> examine;
};

/// One for each Vulkan device, numbered as in `vulkan:N`.
std::vector<DriverCompiler> driver_compilers();

}  // namespace heddle::detail::inline runtime
