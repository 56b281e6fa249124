#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace heddle::detail {

/// Compiled code on disk, a file an entry. It only saves time, so it never fails: an entry that is
/// damaged, or cannot be read or written, is a miss.
class DiskCache {
 public:
  /// With no folder, the user's; with an empty one, a cache that holds nothing.
  explicit DiskCache(const std::optional<std::filesystem::path>& folder);

  const std::filesystem::path& folder() const { return folder_; }
  /// `key` is everything that the code depends on: the source, the compiler and its options.
  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view code) const;

 private:
  std::filesystem::path path_of(std::string_view key) const;

  std::filesystem::path folder_;
};

}  // namespace heddle::detail
