// NVRTC is opened at run time, and the few functions used are declared here from its manual, so
// heddle builds and starts without CUDA.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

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

/// What every compile is given, besides its architecture.
inline constexpr std::array kNvrtcOptions = {"--ptxas-options=-v", "--generate-line-info"};

/// The file that line information names, such as `nn.linear-1f0c93a2.cu`: the program that heads
/// the source, and a digest that tells that program's kernels apart.
std::string cuda_source_name(std::string_view source);

}  // namespace heddle::detail
