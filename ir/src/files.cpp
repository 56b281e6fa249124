#include "heddle/ir/detail/files.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, Close>;

std::error_code last_error() { return {errno, std::generic_category()}; }

/// Messages give `name`, since `path` may be a temporary file.
void write_pieces(const fs::path& path, const char* mode, const fs::path& name,
                  const std::function<void(const Append&)>& produce) {
  const auto check = [&](bool done) {
    if (!done) reject("cannot write {}: {}", name.string(), last_error().message());
  };
  File file(std::fopen(path.c_str(), mode));
  check(file != nullptr);
  produce([&](std::string_view piece) {
    check(piece.empty() || std::fwrite(piece.data(), 1, piece.size(), file.get()) == piece.size());
  });
  check(std::fclose(file.release()) == 0);
}

}  // namespace

std::string read_file(const fs::path& path) {
  constexpr size_t kMaxBytes = 256 << 20;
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
  std::error_code ignored;
  // A pipe or a device such as /dev/stdout cannot be replaced.
  if (fs::is_other(path, ignored)) return write_pieces(path, "wb", path, produce);
  const fs::path linked = fs::canonical(path, ignored);
  const fs::path& real = linked.empty() ? path : linked;
  const fs::path temporary =
      real.parent_path() / fmt::format(".heddle-{}-{:08x}.tmp", getpid(), std::random_device()());
  try {
    write_pieces(temporary, "wbx", path, produce);
    if (const fs::file_status old = fs::status(real, ignored); fs::is_regular_file(old))
      fs::permissions(temporary, old.permissions(), ignored);
    std::error_code error;
    fs::rename(temporary, real, error);
    if (error) reject("cannot write {}: {}", path.string(), error.message());
  } catch (...) {
    fs::remove(temporary, ignored);
    throw;
  }
}

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces) {
  stream_file(path, [&](const Append& append) {
    for (const std::string_view piece : pieces) append(piece);
  });
}

}  // namespace heddle::detail
