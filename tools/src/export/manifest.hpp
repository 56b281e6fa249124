// An export's manifest. docs/export.md gives its format.
#pragma once

#include <string>
#include <vector>

#include "../output.hpp"
#include "heddle/graph/detail/export_plan.hpp"

namespace heddle::tools {

inline constexpr int kExportFormat = 1;

struct Binary {
  std::string code;  ///< SPIR-V, or a cubin.
  std::string ptx = {};
};

/// `binaries` has one for each of the plan's kernels.
Json manifest_of(const detail::ExportPlan& plan, const std::vector<Binary>& binaries,
                 const std::string& name, const Target& target);

/// What a Vulkan device must have, to run all of these SPIR-V modules.
Json vulkan_needs(const std::vector<Binary>& binaries, bool pins_subgroups);

/// The manifest and the binaries as C tables. All of its names start with the manifest's own.
std::string c_header(const Json& manifest, const std::vector<Binary>& binaries);

}  // namespace heddle::tools
