#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "files/readers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/files.hpp"

namespace heddle {

using detail::reject;

namespace {

Bytes map_file(const std::filesystem::path& path) {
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

/// Goes by the file's first bytes, so that a wrong kind of file is named for what it is.
std::vector<TensorFile::Entry> read_entries(const std::filesystem::path& path,
                                            const Formats& formats) {
  const Bytes file = map_file(path);
  const std::string_view text = detail::as_text(file);
  if (text.starts_with("\x93NUMPY")) return detail::read_npy(file, path.stem().string());
  if (text.size() > 8 && text[8] == '{' && text[7] == '\0')
    return detail::read_safetensors(file, formats);
  if (text.starts_with("version https://git-lfs"))
    reject("it is a Git LFS pointer, not the data. Run `git lfs pull`");
  if (text.starts_with("PK\x03\x04") || text.starts_with("\x80\x02"))
    reject("it is a zip archive or a PyTorch pickle. Save it as .safetensors or .npy");
  if (text.starts_with("GGUF"))
    reject("it is a GGUF file, and this version reads .npy and .safetensors");
  reject("it is {}neither a .npy nor a .safetensors file",
         text.size() <= 8 ? "truncated, or " : "");
}

}  // namespace

std::string detail::StoredArray::note() const {
  if (!wide) return {};
  return type.element == f32 ? "f64 is read as f32" : "i64 is read as i32";
}

HostTensor detail::StoredArray::read() const {
  if (!wide) return {type, {bytes}};
  std::vector<double> values(type.count());
  for (size_t i = 0; i < values.size(); ++i) {
    int64_t whole = 0;
    std::memcpy(&whole, &bytes.span()[8 * i], 8);
    std::memcpy(&values[i], &whole, 8);
    if (type.element.scalar() == f32) continue;
    if (!std::in_range<int32_t>(whole))
      reject("element {} is {}, which does not fit i32", i, whole);
    values[i] = double(whole);
  }
  return HostTensor::from_values(type, values);
}

TensorFile::TensorFile(const std::filesystem::path& path, const Formats& formats) : path_(path) {
  try {
    entries_ = read_entries(path, formats);
  } catch (const Error& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

const TensorFile::Entry& TensorFile::entry(std::string_view name) const {
  if (name.empty() && entries_.size() == 1) return entries_[0];
  std::vector<std::string> names;
  for (const Entry& candidate : entries_) {
    if (names.emplace_back(candidate.name) == name) return candidate;
  }
  if (name.empty() && !names.empty())
    reject("{0} holds {1} tensors, so name one, as in {0}:{2}", path_.string(), names.size(),
           names[0]);
  reject("{} has no tensor '{}'. {}", path_.string(), name, detail::suggest(name, names));
}

HostTensor TensorFile::read(std::string_view name) const {
  const Entry& found = entry(name);
  try {
    return found.read();
  } catch (const Error& error) {
    reject("{}: tensor '{}': {}", path_.string(), found.name, error.what());
  }
}

void write_tensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors) {
  std::string header;
  try {
    if (path.extension() != ".npy" && path.extension() != ".safetensors")
      reject("its name must end in .npy or .safetensors");
    header = path.extension() == ".npy" ? detail::npy_header(tensors)
                                        : detail::safetensors_header(tensors);
  } catch (const Error& error) {
    reject("cannot write {}: {}", path.string(), error.what());
  }
  std::vector<std::string_view> pieces = {header};
  for (const NamedTensor& named : tensors) {
    for (const Bytes& plane : named.tensor.planes()) pieces.push_back(detail::as_text(plane));
  }
  detail::write_file(path, pieces);
}

}  // namespace heddle
