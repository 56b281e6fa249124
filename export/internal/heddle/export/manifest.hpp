// An export's manifest. docs/export.md gives its format.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "heddle/export/export_plan.hpp"

namespace heddle::detail::inline exporter {

using Json = nlohmann::ordered_json;

inline constexpr int kExportFormat = 1;

struct Binary {
  std::string code;  ///< SPIR-V, or a cubin.
  std::string ptx = {};
};

/// `binaries` has one for each of the plan's kernels.
Json manifest_of(const ExportPlan& plan, const std::vector<Binary>& binaries,
                 const std::string& name, const Target& target);

/// What a Vulkan device must have, to run all of these SPIR-V modules.
Json vulkan_needs(const std::vector<Binary>& binaries, bool pins_subgroups);

/// The manifest and the binaries as C tables. All of its names start with the manifest's own.
std::string c_header(const Json& manifest, const std::vector<Binary>& binaries);

}  // namespace heddle::detail::inline exporter
