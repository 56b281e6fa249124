// Ops and formats in a shared library. docs/op-libraries.md describes them.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>

#include "heddle/ir/version.hpp"
#include "heddle/registry/op.hpp"

namespace heddle {

/// What an op library exports. Its layout is a C struct's and never changes, so that any heddle can
/// tell what a library was built for before it calls `add`.
struct OpLibrary {
  /// Adds the library's ops and formats. The registry holds those that came before, and lasts only
  /// for the call: copy the entries that you keep.
  void (*add)(Registry& registry) = nullptr;

  // Leave these as they are.
  std::array<uint32_t, 3> version = {HEDDLE_VERSION_MAJOR, HEDDLE_VERSION_MINOR,
                                     HEDDLE_VERSION_PATCH};
#if defined(_LIBCPP_VERSION)
  const char* abi = _LIBCPP_ABI_VERSION == 1 ? "libc++" : "libc++ with its unstable ABI";
#elif defined(_GLIBCXX_DEBUG)
  const char* abi = "libstdc++ in debug mode";
#else
  const char* abi = _GLIBCXX_USE_CXX11_ABI ? "libstdc++" : "libstdc++ with its old ABI";
#endif
};

/// Adds all of a library's ops and formats, or fails, naming the file, and adds none. The library
/// stays loaded until the process ends. Loading runs its code, so load only what you trust.
void load_op_library(Registry& registry, const std::filesystem::path& library);

}  // namespace heddle

/// A library defines this once: `const heddle::OpLibrary heddle_op_library{add_my_ops};`
extern "C" [[gnu::visibility("default")]] const heddle::OpLibrary heddle_op_library;
