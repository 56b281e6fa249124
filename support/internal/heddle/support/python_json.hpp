#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace heddle::detail::inline support {

/// JSON as Python writes it, in which a number may be `NaN`, `Infinity` or `-Infinity`. An error
/// gives the line and column.
nlohmann::json parse_python_json(std::string_view text);

}  // namespace heddle::detail::inline support
