#include "heddle/support/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "heddle/support/fail.hpp"
#include "heddle/support/file_guard.hpp"
#include "heddle/support/pending_file.hpp"

namespace heddle::detail::inline support {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, Close>;

std::error_code last_error() { return {errno, std::generic_category()}; }

void write_in_place(const fs::path& path, const std::function<void(const Append&)>& produce) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file) reject_write(path.native());
  produce([&](std::string_view piece) {
    if (!write_all(*file, piece)) reject_write(path.native());
  });
  if (!file.reset()) reject_write(path.native());
}

}  // namespace

std::string read_file(const fs::path& path) {
  constexpr size_t kMaxBytes = 256 << 20;
  FileGuard::before_read(path);
  const File file(std::fopen(path.c_str(), "rb"));
  std::string text;
  std::array<char, 1 << 16> chunk;
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    const size_t size = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (text.size() + size > kMaxBytes)
      reject("cannot read {}: it is past the limit of {} bytes", path.string(), kMaxBytes);
    text.append(chunk.data(), size);
  }
  if (!file || std::ferror(file.get()) != 0)
    reject("cannot read {}: {}", path.string(), last_error().message());
  return text;
}

void stream_file(const fs::path& path, const std::function<void(const Append&)>& produce) {
  FileGuard::before_write(path);
  std::error_code ignored;
  // A pipe or a device such as /dev/stdout cannot be replaced.
  if (fs::is_other(path, ignored)) return write_in_place(path, produce);
  const fs::path linked = fs::canonical(path, ignored);
  const fs::path& real = linked.empty() ? path : linked;
  const fs::file_status old = fs::status(real, ignored);
  const bool replaces = fs::is_regular_file(old);
  // Renaming would get round a file's own protection.
  if (replaces && faccessat(AT_FDCWD, real.c_str(), W_OK, AT_EACCESS) != 0)
    reject_write(path.native());
  const mode_t mode = replaces ? mode_t(old.permissions() & fs::perms::all) : 0666;
  PendingFile file(real, mode, path);
  if (replaces) fchmod(file.descriptor(), mode);
  produce([&](std::string_view piece) { file.append(piece); });
  // An earlier file is worth the wait.
  if (replaces) file.flush();
  file.commit();
}

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces) {
  stream_file(path, [&](const Append& append) {
    for (const std::string_view piece : pieces) append(piece);
  });
}

}  // namespace heddle::detail::inline support
