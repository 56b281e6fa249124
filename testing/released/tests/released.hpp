#pragma once

#include <filesystem>
#include <string>

#include "tools/tests/shell.hpp"

namespace heddle::testing {

/// A file that release 0.1.0 wrote.
inline std::filesystem::path released(const std::string& name) {
  return std::filesystem::path(HEDDLE_RELEASED) / name;
}

}  // namespace heddle::testing
