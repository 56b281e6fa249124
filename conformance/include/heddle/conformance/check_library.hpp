// Proves an op library from its own tests. docs/op-libraries.md has one.
#pragma once

#include <filesystem>
#include <vector>

#include "heddle/conformance/conformance.hpp"

namespace heddle {

/// Loads the library beside the ops of `base`, and runs conformance on just what it adds: its ops,
/// and its formats in the built-in ops. Each failure's command loads the library too.
ConformanceReport check_op_library(const Registry& base, const std::filesystem::path& library,
                                   const std::vector<Device>& devices,
                                   const ConformanceOptions& options = {});

}  // namespace heddle
