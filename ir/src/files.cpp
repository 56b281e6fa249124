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

std::error_code write_pieces(const fs::path& path, const char* mode,
                             const std::vector<std::string_view>& pieces) {
  File file(std::fopen(path.c_str(), mode));
  if (!file) return last_error();
  for (const std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), 1, piece.size(), file.get()) != piece.size())
      return last_error();
  }
  return std::fclose(file.release()) == 0 ? std::error_code() : last_error();
}

}  // namespace

std::string read_file(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string text;
  std::array<char, 1 << 16> chunk;
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0)
    reject("cannot read {}: {}", path.string(), last_error().message());
  return text;
}

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces) {
  std::error_code ignored;
  std::error_code error;
  if (fs::is_other(path, ignored)) {
    // A pipe or a device such as /dev/stdout cannot be replaced.
    error = write_pieces(path, "wb", pieces);
  } else {
    const fs::path linked = fs::canonical(path, ignored);
    const fs::path& real = linked.empty() ? path : linked;
    const fs::path temporary =
        real.parent_path() / fmt::format(".heddle-{}-{:08x}.tmp", getpid(), std::random_device()());
    error = write_pieces(temporary, "wbx", pieces);
    if (!error) fs::rename(temporary, real, error);
    if (error) fs::remove(temporary, ignored);
  }
  if (error) reject("cannot write {}: {}", path.string(), error.message());
}

}  // namespace heddle::detail
