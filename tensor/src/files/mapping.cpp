#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "files/readers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/file_guard.hpp"

namespace heddle::detail::inline tensor {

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
  return {{static_cast<const std::byte*>(address), size},
          std::shared_ptr<void>(address, [size](void* mapped) { munmap(mapped, size); })};
}

Bytes borrow_pages(const Bytes& mapped) {
  if (mapped.size() == 0) return mapped;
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
