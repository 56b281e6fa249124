// NVRTC is opened at run time, and the few functions used are declared here from its manual, so
// heddle builds and starts without CUDA.
#include <array>
#include <memory>

#include "heddle/codegen/codegen.hpp"
#include "heddle/codegen/detail/toolchain.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle {
namespace {

using detail::fail;

struct NvrtcProgram;
using Handle = NvrtcProgram*;

struct Nvrtc {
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

  void check(int result) const {
    if (result != 0) fail(ErrorKind::toolchain, "NVRTC failed: {}", error_text(result));
  }

  std::string read(Output output, Handle program, bool is_text) const {
    size_t size = 0;
    check(output.size(program, &size));
    std::string bytes(size, '\0');
    check(output.data(program, bytes.data()));
    if (is_text && size > 0) bytes.pop_back();
    return bytes;
  }
};

Nvrtc open_nvrtc() try {
  const detail::SharedLibrary library({"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"}, false);
  Nvrtc api{};
  library.bind(api.error_text, "nvrtcGetErrorString");
  library.bind(api.create, "nvrtcCreateProgram");
  library.bind(api.destroy, "nvrtcDestroyProgram");
  library.bind(api.compile, "nvrtcCompileProgram");
  library.bind(api.log.size, "nvrtcGetProgramLogSize");
  library.bind(api.log.data, "nvrtcGetProgramLog");
  library.bind(api.ptx.size, "nvrtcGetPTXSize");
  library.bind(api.ptx.data, "nvrtcGetPTX");
  library.bind(api.cubin.size, "nvrtcGetCUBINSize");
  library.bind(api.cubin.data, "nvrtcGetCUBIN");
  return api;
} catch (const Error& error) {
  fail(ErrorKind::toolchain, "PTX and cubins need NVRTC 12 or 13, which could not be opened ({})",
       error.what());
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = open_nvrtc();
  return api;
}

}  // namespace

std::string why_no_nvrtc() try {
  nvrtc();
  return {};
} catch (const Error& error) {
  return error.what();
}

CudaBinary compile_cuda(std::string_view source, std::string_view arch) {
  const Nvrtc& api = nvrtc();
  Handle program = nullptr;
  api.check(api.create(&program, std::string(source).c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, api.destroy);

  const std::string architecture = fmt::format("--gpu-architecture={}", arch);
  const std::array options = {architecture.c_str(), "--ptxas-options=-v"};
  const int result = api.compile(program, int(options.size()), options.data());
  const std::string log = api.read(api.log, program, true);
  if (result != 0)
    fail(ErrorKind::toolchain, "NVRTC could not compile for {}: {}\n{}", arch,
         api.error_text(result), log);
  return {api.read(api.ptx, program, true), api.read(api.cubin, program, false), log};
}

}  // namespace heddle
