#include "heddle/runtime/detail/tuning_table.hpp"

#include <cstdlib>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/json_file.hpp"

namespace heddle::detail::inline runtime {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

JsonFile file_at(const fs::path& path) { return {path, "tuning", 1}; }

std::optional<fs::path> named_file(const DeviceOptions& options) {
  const char* variable = std::getenv("HEDDLE_TUNING_FILE");
  if (options.tuning_file || variable == nullptr) return options.tuning_file;
  return fs::path(std::string_view(variable) == "none" ? "" : variable);
}

void check_layout(const Json& document) {
  if (!document.contains("devices") || !document["devices"].is_object())
    reject("it needs 'devices', an object");
  for (const auto& [device, calls] : document["devices"].items()) {
    if (!calls.is_object()) reject("the calls of '{}' must be an object", device);
    for (const auto& [call, entry] : calls.items()) {
      if (!entry.contains("schedule") || !entry["schedule"].is_string())
        reject("'{}' needs a 'schedule' that is text", call);
    }
  }
}

void update_devices(const fs::path& path, const std::function<void(Json&)>& edit) {
  if (path.empty()) return;
  file_at(path).update([&](Json& document) {
    if (document.is_null()) document["devices"] = Json::object();
    check_layout(document);
    edit(document["devices"]);
  });
}

}  // namespace

TuningTable::TuningTable(const DeviceInfo& info, const Target& target, const DeviceOptions& options,
                         const fs::path& cache_folder)
    : device_(fmt::format("{}; {} units, subgroups of {}{}", info.description, target.compute_units,
                          target.subgroup_size,
                          info.id.ends_with(":portable") ? ", portable" : "")),
      path_(named_file(options).value_or(cache_folder.empty() ? "" : cache_folder / "tuning.json")),
      is_in_cache_(!named_file(options)) {
  if (std::error_code absent; !is_in_cache_ && fs::is_directory(path_, absent))
    reject("{} is a folder, not a tuning file", path_.string());
  if (!file_at(path_).exists()) return;
  try {
    file_at(path_).read([&](const Json& document) {
      check_layout(document);
      if (!document["devices"].contains(device_)) return;
      for (const auto& [call, entry] : document["devices"][device_].items())
        schedules_[call] = entry["schedule"];
    });
  } catch (const Error&) {
    // Other programs, of other versions, share the cache. The rule's choice is right too.
    if (!is_in_cache_) throw;
  }
}

std::optional<std::string> TuningTable::find(const std::string& call) const {
  const std::scoped_lock lock(mutex_);
  const auto found = schedules_.find(call);
  return found == schedules_.end() ? std::nullopt : std::optional(found->second);
}

void TuningTable::remember(const std::string& call, const std::optional<Entry>& entry) {
  const std::scoped_lock lock(mutex_);
  schedules_.erase(call);
  if (entry) schedules_[call] = entry->schedule;
  update_devices(path_, [&](Json& devices) {
    if (entry) {
      devices[device_][call] = {
          {"schedule", entry->schedule}, {"ms", entry->ms}, {"rule_ms", entry->rule_ms}};
    } else if (devices.contains(device_)) {
      devices[device_].erase(call);
    }
  });
}

void TuningTable::check_writable() const {
  std::error_code ignored;
  if (is_in_cache_ && fs::create_directories(path_.parent_path(), ignored))
    fs::permissions(path_.parent_path(), fs::perms::owner_all, ignored);
  update_devices(path_, [](Json&) {});
}

}  // namespace heddle::detail::inline runtime
