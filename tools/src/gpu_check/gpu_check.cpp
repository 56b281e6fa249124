#include <fnmatch.h>

#include <algorithm>

#include "../commands.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/files.hpp"
#include "heddle/ops/ops.hpp"
#include "measure.hpp"

namespace heddle::tools {
namespace {

/// Opened with no layers, only an interpreter is validated.
bool is_software(const Device& device) {
  return device.target().cpu_class || device.is_validated();
}

std::vector<OpEntry> ops_matching(const std::string& glob) {
  std::vector<OpEntry> ops;
  std::vector<std::string> ids;
  const Registry registry = builtin_ops();
  for (const auto& [id, op] : registry.ops()) {
    if (glob.empty() || fnmatch(glob.c_str(), id.c_str(), 0) == 0) ops.push_back(op);
    ids.push_back(id);
  }
  if (ops.empty()) detail::reject("no op matches '{}'. {}", glob, detail::suggest(glob, ids));
  return ops;
}

std::string card_name(const Json& device) {
  const std::string description = device["description"];
  return description.substr(0, description.find(','));
}

class GpuCheck {
 public:
  explicit GpuCheck(const Options& options)
      : options_(options),
        ops_(ops_matching(options.subject)),
        path_(options.path.empty() ? "gpu-check.md" : options.path) {}

  int run() {
    save();
    for (std::vector<std::string> ids = choose_devices(); !ids.empty(); ids.erase(ids.begin()))
      check_device(ids[0], (options_.budget_seconds + seconds_until(start_)) / double(ids.size()));
    document_["verdict"] = failed_ ? "FAILED" : incomplete_ ? "Passed what was run" : "Passed";
    save();
    if (options_.json) {
      print_json(document_);
    } else {
      fmt::print("{}", render_report(document_));
    }
    note("the report is in " + path_);
    return failed_ ? kCheckFailed : kSuccess;
  }

 private:
  /// The real devices, or if there is none the software ones. One that will not open is reported.
  std::vector<std::string> choose_devices() {
    if (!options_.device.empty()) return {options_.device};
    std::vector<std::string> real;
    std::vector<std::string> software;
    for (const DeviceInfo& info : list_devices()) {
      if (info.id == "reference") continue;
      try {
        (is_software(Device::open(info.id)) ? software : real).push_back(info.id);
      } catch (const Error& error) {
        document_["devices"].push_back(judged(
            {{"id", info.id}, {"description", info.description}, {"problem", error.what()}}));
      }
    }
    if (!real.empty()) return real;
    note("no GPU can be used, so this is a trial on the software devices");
    return software.empty() ? std::vector<std::string>{"reference"} : software;
  }

  void check_device(const std::string& id, double seconds) {
    const Device device = Device::open(id);
    // An integrated GPU would take so long over one full-size submit that its driver resets it.
    const bool is_small = device.target().api == Api::vulkan && device.target().compute_units < 32;
    const Bench bench{device, options_.reduced || is_software(device) || is_small,
                      seconds_from_now(seconds)};
    Json& entry = document_["devices"].emplace_back(Json{{"id", device.info().id},
                                                         {"description", device.info().description},
                                                         {"software", is_software(device)},
                                                         {"reduced", bench.reduced},
                                                         {"rows", Json::array()}});
    entry["conformance"] = judged(measure_conformance(
        {device, bench.reduced, seconds_from_now(seconds / 2)}, ops_, options_.jobs));
    save();
    entry["copy"] = judged(measure_copy(bench));
    Progress progress;
    for (const Row& row : benchmark_rows(bench.reduced)) {
      if (std::ranges::count(ops_, row.op, &OpEntry::id) == 0) continue;
      progress.show(fmt::format("{} on {}", row.name, id));
      Json result = judged(measure_row(bench, row));
      if (result.contains("ms") && id.starts_with("vulkan")) set_beside_cuda(entry, result);
      entry["rows"].push_back(result);
      save();
    }
  }

  void set_beside_cuda(const Json& device, Json& row) const {
    const Json& devices = document_["devices"];
    const auto twin = std::find_if(devices.begin(), devices.end(), [&](const Json& other) {
      return other["id"].get<std::string>().starts_with("cuda:") && other.contains("rows") &&
             card_name(other) == card_name(device);
    });
    if (twin == devices.end()) return;
    for (const Json& same : (*twin)["rows"]) {
      if (same["name"] == row["name"] && same.contains("ms"))
        row["rivals"].push_back({{"name", (*twin)["id"]}, {"ms", same["ms"]}});
    }
  }

  Json judged(Json result) {
    failed_ = failed_ || result.value("failed", false);
    incomplete_ = incomplete_ || result.contains("problem") || result.value("skipped", 0) > 0 ||
                  result.value("out_of_time", 0) > 0;
    return result;
  }

  /// After every step, so that a driver's crash leaves what came before it.
  void save() {
    document_["seconds"] = -seconds_until(start_);
    detail::write_file(path_, {render_report(document_)});
  }

  const Options& options_;
  std::vector<OpEntry> ops_;
  std::string path_;
  Clock::time_point start_ = Clock::now();
  Json document_ = {
      {"version", HEDDLE_VERSION}, {"verdict", "Unfinished"}, {"devices", Json::array()}};
  bool failed_ = false;
  bool incomplete_ = false;
};

}  // namespace

int gpu_check_command(const Options& options) { return GpuCheck(options).run(); }

}  // namespace heddle::tools
