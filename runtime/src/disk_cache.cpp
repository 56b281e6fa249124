#include "disk_cache.hpp"

#include <cstdlib>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/files.hpp"
#include "heddle/ir/detail/strings.hpp"

namespace heddle::detail {
namespace {

namespace fs = std::filesystem;

fs::path default_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value == nullptr ? "" : value);
  };
  if (fs::path moved = variable("HEDDLE_CACHE_DIR"); !moved.empty()) return moved;
  if (const fs::path caches = variable("XDG_CACHE_HOME"); !caches.empty()) return caches / "heddle";
  const fs::path home = variable("HOME");
  return home.empty() ? home : home / ".cache" / "heddle";
}

/// An entry's first line: the format's version, and digests of the key and of the code after it.
std::string header_for(std::string_view key, std::string_view code) {
  return fmt::format("heddle kernel 1 {} {}\n", digest(key), digest(code));
}

}  // namespace

DiskCache::DiskCache(const std::optional<fs::path>& folder)
    : folder_(folder ? *folder : default_folder()) {}

fs::path DiskCache::path_of(std::string_view key) const {
  return folder_ / (digest(key) + ".kernel");
}

std::optional<std::string> DiskCache::find(std::string_view key) const try {
  if (folder_.empty()) return std::nullopt;
  const std::string entry = read_file(path_of(key));
  const size_t header = entry.find('\n') + 1;
  std::string code = entry.substr(header);
  if (entry.compare(0, header, header_for(key, code)) != 0) return std::nullopt;
  return code;
} catch (const Error&) {
  return std::nullopt;
}

void DiskCache::store(std::string_view key, std::string_view code) const try {
  if (folder_.empty()) return;
  std::error_code ignored;
  if (fs::create_directories(folder_, ignored))
    fs::permissions(folder_, fs::perms::owner_all, ignored);
  write_file(path_of(key), {header_for(key, code), code});
} catch (const Error&) {
  return;
}

}  // namespace heddle::detail
