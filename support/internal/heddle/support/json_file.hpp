#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>

namespace heddle::detail::inline support {

/// A JSON object on disk whose `format` is "heddle-KIND", with a `version`. Errors name the file.
struct JsonFile {
  std::filesystem::path path;
  std::string kind;
  uint64_t version;

  /// A device, such as /dev/null, counts as none.
  bool exists() const;
  void read(const std::function<void(const nlohmann::json&)>& use) const;
  /// Gives `edit` the file's object, or null if there is no file, and replaces the file whole.
  /// Processes take turns, so none loses what another added.
  void update(const std::function<void(nlohmann::json&)>& edit) const;
};

}  // namespace heddle::detail::inline support
