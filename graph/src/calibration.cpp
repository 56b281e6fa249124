// Ranges, and their files.
#include "heddle/graph/calibration.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/json_file.hpp"

namespace heddle {
namespace {

using namespace detail;
using Json = nlohmann::json;

JsonFile file_at(const std::filesystem::path& path) { return {path, "calibration", 1}; }

void widen(ValueRange& range, double number) {
  if (std::isfinite(number))
    range = {std::min(range.min, float(number)), std::max(range.max, float(number))};
}

ValueRange parse_range(const std::string& name, const Json& entry) {
  const auto end = [&](const char* key) {
    if (!entry.contains(key) || !entry[key].is_number() ||
        std::abs(entry[key].get<double>()) > FLT_MAX)
      reject("the range of '{}' needs a '{}' that is a finite f32", name, key);
    return entry[key].get<float>();
  };
  const ValueRange range{end("min"), end("max")};
  if (range.min > range.max) reject("the range of '{}' has its min above its max", name);
  return range;
}

void merge_calibration(Calibration& into, const Calibration& more) {
  for (const auto& [name, range] : more) {
    widen(into[name], range.min);
    widen(into[name], range.max);
  }
}

Calibration ranges_of(const Json& document) {
  if (!document.contains("ranges") || !document["ranges"].is_object())
    reject("it needs 'ranges', an object");
  Calibration ranges;
  for (const auto& [name, entry] : document["ranges"].items())
    merge_calibration(ranges, {{name, parse_range(name, entry)}});
  return ranges;
}

}  // namespace

Calibration read_calibration(const std::filesystem::path& path) {
  Calibration ranges;
  file_at(path).read([&](const Json& document) { ranges = ranges_of(document); });
  return ranges;
}

Calibration add_calibration(const std::filesystem::path& path, const Calibration& more) {
  Calibration all;
  file_at(path).update([&](Json& document) {
    if (!document.is_null()) all = ranges_of(document);
    merge_calibration(all, more);
    document["ranges"] = Json::object();
    for (const auto& [name, range] : all)
      document["ranges"][name] = {{"min", range.min}, {"max", range.max}};
  });
  return all;
}

}  // namespace heddle
