#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
#include <system_error>
#include <tuple>

#include "files/readers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/file_guard.hpp"

namespace heddle::detail::inline tensor {
namespace {

/// A file as it was when it was mapped.
struct Origin {
  std::filesystem::path path;
  struct stat status;
};

/// One that was replaced or removed is still there for its mapping.
bool was_overwritten(const Origin& origin) {
  const auto version = [](const struct stat& it) {
    return std::tuple(it.st_size, it.st_mtim.tv_sec, it.st_mtim.tv_nsec);
  };
  struct stat now = {};
  return stat(origin.path.c_str(), &now) == 0 && now.st_dev == origin.status.st_dev &&
         now.st_ino == origin.status.st_ino && version(now) != version(origin.status);
}

struct Mappings {
  std::mutex mutex;
  std::map<const void*, Origin, std::greater<>> by_address;
};

/// Each mapping shares it, as one may outlive the statics.
std::shared_ptr<Mappings> mappings() {
  static const auto all = std::make_shared<Mappings>();
  return all;
}

Bytes own_mapping(void* address, Origin origin) {
  const auto size = size_t(origin.status.st_size);
  const auto all = mappings();
  const std::shared_ptr<void> owner(address, [all, size](void* mapped) {
    const std::scoped_lock lock(all->mutex);
    all->by_address.erase(mapped);
    munmap(mapped, size);
  });
  const std::scoped_lock lock(all->mutex);
  all->by_address.emplace(address, std::move(origin));
  return {{static_cast<const std::byte*>(address), size}, owner};
}

}  // namespace

std::vector<std::filesystem::path> files_ending_in(const std::filesystem::path& folder,
                                                   std::string_view ending) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder / ".", error), end; !error && file != end;
       file.increment(error)) {
    if (file->path().native().ends_with(ending)) paths.push_back(folder / file->path().filename());
  }
  std::ranges::sort(paths);
  return paths;
}

Bytes map_file(const std::filesystem::path& path) {
  FileGuard::before_read(path);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) reject("{}", std::generic_category().message(errno));
  struct stat status = {};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const auto size = size_t(status.st_size);
  void* address =
      regular && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int error = errno;
  close(descriptor);
  if (address == MAP_FAILED) reject("{}", std::generic_category().message(error));
  if (address == nullptr) reject("it is {}", regular ? "empty" : "not a regular file");
  std::error_code ignored;
  return own_mapping(address, {std::filesystem::absolute(path, ignored), status});
}

void require_unchanged(const Bytes& bytes) {
  const auto all = mappings();
  const std::scoped_lock lock(all->mutex);
  const auto found = all->by_address.lower_bound(bytes.span().data());
  if (found == all->by_address.end()) return;
  const auto& [first, origin] = *found;
  const void* const end = static_cast<const std::byte*>(first) + origin.status.st_size;
  if (std::less<const void*>()(bytes.span().data(), end) && was_overwritten(origin))
    reject("{} has changed since it was opened, so open it again", origin.path.filename().string());
}

Bytes borrow_pages(const Bytes& mapped) {
  if (mapped.size() == 0) return mapped;
  require_unchanged(mapped);
  // The mapping is never written, so whoever still needs a dropped page reads it in again.
  const auto drop = [mapped](std::byte* first) {
    const size_t before = reinterpret_cast<uintptr_t>(first) % size_t(sysconf(_SC_PAGESIZE));
    madvise(first - before, before + mapped.size(), MADV_DONTNEED);
  };
  return {mapped.span(),
          std::shared_ptr<std::byte>(const_cast<std::byte*>(mapped.span().data()), drop)};
}

FileKind kind_of(const Bytes& file) {
  const std::string_view text = as_text(file);
  if (text.starts_with("\x93NUMPY")) return FileKind::npy;
  if (text.starts_with("GGUF")) return FileKind::gguf;
  if (text.size() > 8 && text[8] == '{' && text[7] == '\0') return FileKind::safetensors;
  if (text.starts_with("version https://git-lfs"))
    reject("it is a Git LFS pointer, not the data. Run `git lfs pull`");
  if (text.size() <= 8)
    reject("it is truncated, or neither a .npy nor a .safetensors nor a .gguf file");
  const bool pickle = text[0] == '\x80' && text[1] >= 2 && text[1] <= 5;
  if (pickle || text.starts_with("PK\x03\x04"))
    reject("it is a zip archive or a PyTorch pickle. Save it as .safetensors or .npy");
  const size_t mark = text.starts_with("\xef\xbb\xbf") ? 3 : 0;
  if (const size_t first = text.find_first_not_of(" \t\r\n", mark);
      first != text.npos && text[first] == '{')
    return FileKind::json;
  reject("it is neither a .npy nor a .safetensors nor a .gguf file");
}

}  // namespace heddle::detail::inline tensor
