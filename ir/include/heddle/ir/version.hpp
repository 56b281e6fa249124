// heddle's version. The build reads it from here.
#pragma once

#include <string_view>

// Of these headers.
#define HEDDLE_VERSION_MAJOR 0
#define HEDDLE_VERSION_MINOR 1
#define HEDDLE_VERSION_PATCH 1

namespace heddle {

/// Of the library that is linked, such as "0.1.1".
std::string_view version();

}  // namespace heddle
