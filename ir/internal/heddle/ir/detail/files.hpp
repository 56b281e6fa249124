#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::detail {

std::string read_file(const std::filesystem::path& path);

/// Writes the pieces, one after another, so that the file appears whole or not at all.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);

}  // namespace heddle::detail
