#include "heddle/support/file_guard.hpp"

#include <sys/stat.h>

#include <mutex>

#include "heddle/support/fail.hpp"

namespace heddle::detail::inline support {
namespace {

namespace fs = std::filesystem;

std::mutex mutex;
FileGuard* active = nullptr;

/// The same for all paths to a file, or to where one will be. Empty for a pipe or a device, which
/// is never replaced.
std::string identity_of(const fs::path& path) {
  if (struct stat status = {}; stat(path.c_str(), &status) == 0)
    return S_ISREG(status.st_mode) ? fmt::format("{}:{}", status.st_dev, status.st_ino) : "";
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  fs::path end = fs::absolute(path, ignored);
  for (int links = 0; links < kMostLinks && fs::is_symlink(end, ignored); ++links)
    end = end.parent_path() / fs::read_symlink(end, ignored);
  return fs::weakly_canonical(end, ignored);
}

}  // namespace

FileGuard::FileGuard() {
  const std::scoped_lock lock(mutex);
  active = this;
}

FileGuard::~FileGuard() {
  const std::scoped_lock lock(mutex);
  active = nullptr;
}

void FileGuard::add_output(const fs::path& path) {
  const std::string identity = path.empty() ? "" : identity_of(path);
  if (identity.empty()) return;
  const std::scoped_lock lock(mutex);
  if (const auto [other, is_new] = outputs_.emplace(identity, path); !is_new) {
    reject("the outputs {} and {} are the same file, so one would replace the other", other->second,
           path.string());
  }
  check(identity);
}

void FileGuard::before_read(const fs::path& path) {
  const std::scoped_lock lock(mutex);
  if (std::error_code absent; active == nullptr || !fs::exists(path, absent)) return;
  active->check(active->inputs_.emplace(identity_of(path), path).first->first);
}

// A reader that can do without its file, as the cache's can, has passed over the first refusal.
void FileGuard::before_write(const fs::path& path) {
  const std::scoped_lock lock(mutex);
  if (active != nullptr) active->check(identity_of(path));
}

void FileGuard::check(const std::string& identity) const {
  if (!inputs_.contains(identity) || !outputs_.contains(identity)) return;
  reject("the output {} would replace {}, which this command reads. Write to another file",
         outputs_.at(identity), inputs_.at(identity));
}

}  // namespace heddle::detail::inline support
