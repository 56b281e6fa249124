#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace heddle::detail::inline support {

/// Throws nlohmann's own exception if it is not JSON, and an `Error` if it nests too deep.
nlohmann::json parse_json(std::string_view text);

/// JSON as Python writes it, in which a number may be `NaN`, `Infinity` or `-Infinity`. An error
/// gives the line and column.
nlohmann::json parse_python_json(std::string_view text);

}  // namespace heddle::detail::inline support
