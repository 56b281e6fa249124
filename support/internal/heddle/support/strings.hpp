#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::detail::inline support {

std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
std::string_view trim(std::string_view text);
/// Only ASCII's letters change, whatever the locale.
std::string lower_case(std::string_view text);

// These take the whole text or nothing, whatever the locale.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

bool is_identifier_character(char character);
bool is_identifier(std::string_view text);

/// As a shell matches file names. A name also matches itself, whatever it holds.
bool matches_glob(const std::string& glob, const std::string& name);

/// 128 bits of XXH3, in hexadecimal.
std::string digest(std::string_view bytes);

}  // namespace heddle::detail::inline support
