#include "heddle/registry/op_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <memory>
#include <mutex>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {
namespace {

namespace fs = std::filesystem;
using detail::reject;

struct Unload {
  void operator()(void* handle) const { dlclose(handle); }
};
using Handle = std::unique_ptr<void, Unload>;

/// `dlopen` would wait for ever on a pipe, and crash on a file that a linker is still writing.
std::string digest_of_whole_library(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) reject("{}", error ? error.message() : "it is not a file");
  const std::string bytes = detail::read_file(path);
  ElfW(Ehdr) header{};
  if (!bytes.starts_with(ELFMAG) || bytes.size() < sizeof header)
    reject("it is not a shared library");
  std::memcpy(&header, bytes.data(), sizeof header);
  // The table of sections comes last. A file for another kind of machine is for `dlopen` to refuse.
  const size_t table = size_t{header.e_shnum} * header.e_shentsize;
  if (header.e_ehsize == sizeof header && header.e_shoff + table > bytes.size())
    reject("it is cut short, at {} of {} bytes", bytes.size(), header.e_shoff + table);
  return detail::digest(bytes);
}

std::string version_text(const OpLibrary& library) {
  return fmt::format("{}.{}.{}", library.version[0], library.version[1], library.version[2]);
}

const OpLibrary& entry_point(const Handle& handle) {
  static constexpr OpLibrary kOwn;
  const auto* library = static_cast<const OpLibrary*>(dlsym(handle.get(), "heddle_op_library"));
  if (library == nullptr)
    reject("it does not define heddle_op_library, which heddle/registry/op_library.hpp declares");
  if (library->version != kOwn.version) {
    reject("it was built for heddle {0}, and this is heddle {1}. Build it again for {1}",
           version_text(*library), version_text(kOwn));
  }
  if (std::string_view(library->abi) != kOwn.abi) {
    reject("it was built for the C++ ABI of {}, and this heddle for that of {}", library->abi,
           kOwn.abi);
  }
  if (library->add == nullptr) reject("its heddle_op_library has no function to call");
  return *library;
}

/// Copies of its ops, formats and exceptions may be anywhere, so a library is never unloaded. For a
/// path that it has loaded `dlopen` then gives the same code, whatever the file has become.
void keep_loaded(Handle handle, const std::string& digest) {
  static std::mutex mutex;
  static std::map<void*, std::string> digests;
  const std::scoped_lock lock(mutex);
  if (digests.try_emplace(handle.release(), digest).first->second != digest)
    reject("it has changed since this process loaded it. Start again, or give it another name");
}

Registry with_additions(Registry registry, const OpLibrary& library) try {
  library.add(registry);
  return registry;
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  reject("it threw an exception: {}", error.what());
} catch (...) {
  reject("it threw something that is not a std::exception");
}

/// Entries are added, and none replaced, so that the caller's references to them still hold.
void take_additions(Registry& registry, const Registry& larger, const std::string& digest) {
  Formats formats = registry.formats;
  for (const auto& format : larger.formats.added().subspan(formats.added().size()))
    formats.add(format);
  registry.formats = std::move(formats);
  for (const auto& [id, op] : larger.ops()) {
    if (registry.ops().contains(id)) continue;
    OpEntry added = op;
    added.revision = digest.substr(0, 12);
    registry.add(std::move(added));
  }
}

}  // namespace

void load_op_library(Registry& registry, const fs::path& library) try {
  const std::string digest = digest_of_whole_library(library);
  // `dlopen` would look for a bare name among the system's libraries.
  Handle handle(dlopen(fs::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL));
  if (!handle) reject("{}", dlerror());
  const OpLibrary& entry = entry_point(handle);
  keep_loaded(std::move(handle), digest);
  take_additions(registry, with_additions(registry, entry), digest);
} catch (const Error& error) {
  detail::fail(error.kind(), "cannot load the op library {}: {}", library.string(), error.what());
}

}  // namespace heddle
