#include "heddle/ir/version.hpp"

#include <string>

namespace heddle {

std::string_view version() {
  static const std::string text = std::to_string(HEDDLE_VERSION_MAJOR) + '.' +
                                  std::to_string(HEDDLE_VERSION_MINOR) + '.' +
                                  std::to_string(HEDDLE_VERSION_PATCH);
  return text;
}

}  // namespace heddle
