#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::detail::inline support {

std::string read_file(const std::filesystem::path& path);

/// Writes the pieces, one after another, so that the file appears whole or not at all.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);

using Append = std::function<void(std::string_view piece)>;
/// The same, for pieces that are made one at a time. If `produce` throws, no file appears.
void stream_file(const std::filesystem::path& path,
                 const std::function<void(const Append&)>& produce);

}  // namespace heddle::detail::inline support
