#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "heddle/runtime/device.hpp"

namespace heddle::detail::inline runtime {

/// One device's part of a tuning file: the schedule that won for each call. See docs/tuning.md.
class TuningTable {
 public:
  struct Entry {
    std::string schedule;
    double ms = 0, rule_ms = 0;
  };

  TuningTable(const DeviceInfo& info, const Target& target, const DeviceOptions& options,
              const std::filesystem::path& cache_folder);

  /// Empty if winners last only as long as the device is open.
  const std::filesystem::path& path() const { return path_; }
  std::optional<std::string> find(const std::string& call) const;
  /// With no entry the call goes back to its rule. The file keeps all else that it holds.
  void remember(const std::string& call, const std::optional<Entry>& entry);
  /// Makes the file if there is none. Fails as `remember` would, before any work can be lost.
  void check_writable() const;

 private:
  std::string device_;
  std::filesystem::path path_;
  bool is_in_cache_;
  mutable std::mutex mutex_;
  std::map<std::string, std::string> schedules_;
};

TuningTable& tuning_of(const Device& device);

}  // namespace heddle::detail::inline runtime
