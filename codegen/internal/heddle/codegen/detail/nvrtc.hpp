// NVRTC is opened at run time, and the few functions used are declared here from its manual, so
// heddle builds and starts without CUDA.
#pragma once

#include <cstddef>

namespace heddle::detail {

/// Each function but the first gives 0, or an error.
struct Nvrtc {
  using Handle = struct NvrtcProgram*;
  static constexpr int kOutOfMemory = 1;

  /// One of a compiled program's outputs.
  struct Output {
    int (*size)(Handle, size_t*);
    int (*data)(Handle, char*);
  };

  const char* (*error_text)(int);
  int (*create)(Handle*, const char*, const char*, int, const char* const*, const char* const*);
  int (*destroy)(Handle*);
  int (*compile)(Handle, int, const char* const*);
  Output log, ptx, cubin;
};

/// The process's one table, where tests inject faults. It fails as `toolchain` if there is no
/// NVRTC.
Nvrtc& nvrtc();

}  // namespace heddle::detail
