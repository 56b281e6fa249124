// The files that heddle keeps for itself: tuning and calibration files, and compiled kernels.
#include "heddle/graph/calibration.hpp"
#include "heddle/runtime/detail/tuning_table.hpp"
#include "heddle/support/files.hpp"
#include "runtime/src/disk_cache.hpp"
#include "targets.hpp"

namespace heddle::testing {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kKey = "the key";

detail::TuningTable table_in(const fs::path& path) {
  DeviceOptions options;
  options.tuning_file = path;
  return {{}, {}, options, {}};
}

bool check_tuning(const fs::path& path) {
  const auto known = unless_refused([&] { return table_in(path).find("call"); });
  if (!known) return false;
  table_in(path).remember("added", detail::TuningTable::Entry{"rows:n=2", 1, 2});
  const detail::TuningTable again = table_in(path);
  expect(again.find("added") == "rows:n=2" && again.find("call") == *known,
         "a tuning file takes a winner, and keeps the others");
  return true;
}

bool check_calibration(const fs::path& path) {
  const auto ranges = unless_refused([&] { return read_calibration(path); });
  if (!ranges) return false;
  expect(add_calibration(path, {}) == *ranges && read_calibration(path) == *ranges,
         "a calibration file reads back");
  return true;
}

bool run_tuning(std::string_view input, const fs::path& folder) {
  const fs::path path = folder / "input.json";
  overwrite(path, input);
  if (check_calibration(path) || check_tuning(path)) return true;
  expect(detail::read_file(path) == input, "a file that is refused is left alone");
  return false;
}

std::vector<std::string> tuning_seeds(const fs::path& folder) {
  const fs::path tuning = folder / "tuning.json", ranges = folder / "ranges.json";
  table_in(tuning).remember("call", detail::TuningTable::Entry{"tiled:m=64", 0.5, 1});
  add_calibration(ranges, {{"x", {-1, 3e38F}}, {"größe", {0, 1e-45F}}});
  return {detail::read_file(tuning), detail::read_file(ranges)};
}

/// Stores the code, and gives the file that holds it.
fs::path store(const detail::DiskCache& cache, std::string_view code) {
  cache.store(kKey, code);
  for (const auto& file : fs::recursive_directory_iterator(cache.folder())) {
    if (file.path().extension() == ".kernel") return file.path();
  }
  throw std::logic_error("the cache stored no entry");
}

bool run_cache(std::string_view input, const fs::path& folder) {
  const detail::DiskCache cache(folder / "cache");
  const fs::path entry = store(cache, input);
  expect(cache.find(kKey) == input, "an entry reads back");
  overwrite(entry, input);
  const std::optional<std::string> code = cache.find(kKey);
  expect(!code || detail::read_file(store(cache, *code)) == input,
         "only an entry that the cache would write is loaded");
  return code.has_value();
}

std::vector<std::string> cache_seeds(const fs::path& folder) {
  const detail::DiskCache cache(folder / "cache");
  return {detail::read_file(store(cache, "code")), detail::read_file(store(cache, "two\nlines\n"))};
}

}  // namespace

std::vector<FuzzTarget> cache_targets() {
  return {{"tuning", run_tuning, tuning_seeds}, {"cache", run_cache, cache_seeds}};
}

}  // namespace heddle::testing
