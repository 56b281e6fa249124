// NVRTC is opened at run time, and the few functions used are declared here from its manual, so
// heddle builds and starts without CUDA.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "heddle/codegen/codegen.hpp"

namespace heddle::detail::inline codegen {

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
  int version;  ///< 13000 for 13.0, as drivers give theirs.
};

/// The newest that is installed, in the process's one table for it, where tests inject faults. It
/// fails as `toolchain` if there is none.
Nvrtc& nvrtc();

/// One that has been seen to compile for an architecture.
struct FittingNvrtc {
  const Nvrtc* api;
  std::string release;  ///< Such as 13.0.88.
};

/// The newest that compiles for `arch`, such as `sm_80`, and against which `objection` says
/// nothing. Otherwise it fails as `toolchain`, with what is wrong with each.
FittingNvrtc fitting_nvrtc(std::string_view arch,
                           const std::function<std::string(const Nvrtc&)>& objection);

CudaBinary compile_with(const Nvrtc& api, std::string_view source, std::string_view arch);
/// "13.0" for 13000.
std::string cuda_version_text(int version);

/// What every compile is given that has a bearing on its code, besides its architecture.
inline constexpr std::array kNvrtcOptions = {"--ptxas-options=-v", "--generate-line-info"};

/// The file that line information names, such as `nn.linear-1f0c93a2.cu`: the program that heads
/// the source, and a digest that tells that program's kernels apart.
std::string cuda_source_name(std::string_view source);

}  // namespace heddle::detail::inline codegen
