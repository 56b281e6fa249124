#include "heddle/codegen/detail/nvrtc.hpp"

#include <array>
#include <memory>

#include "heddle/codegen/codegen.hpp"
#include "heddle/codegen/detail/toolchain.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle {
namespace {

using detail::fail;
using detail::Nvrtc;
using Handle = Nvrtc::Handle;

ErrorKind kind_of(int result) {
  return result == Nvrtc::kOutOfMemory ? ErrorKind::out_of_memory : ErrorKind::toolchain;
}

void check(const Nvrtc& api, int result) {
  if (result != 0) fail(kind_of(result), "NVRTC failed: {}", api.error_text(result));
}

std::string read(const Nvrtc& api, Nvrtc::Output output, Handle program, bool is_text) {
  size_t size = 0;
  check(api, output.size(program, &size));
  std::string bytes(size, '\0');
  check(api, output.data(program, bytes.data()));
  if (is_text && size > 0) bytes.pop_back();
  return bytes;
}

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

}  // namespace

Nvrtc& detail::nvrtc() {
  static Nvrtc api = open_nvrtc();
  return api;
}

std::string why_no_nvrtc() try {
  detail::nvrtc();
  return {};
} catch (const Error& error) {
  return error.what();
}

CudaBinary compile_cuda(std::string_view source, std::string_view arch) {
  const Nvrtc& api = detail::nvrtc();
  Handle program = nullptr;
  check(api, api.create(&program, std::string(source).c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, api.destroy);

  const std::string architecture = fmt::format("--gpu-architecture={}", arch);
  const std::array options = {architecture.c_str(), "--ptxas-options=-v"};
  const int result = api.compile(program, int(options.size()), options.data());
  const std::string log = read(api, api.log, program, true);
  if (result != 0)
    fail(kind_of(result), "NVRTC could not compile for {}: {}\n{}", arch, api.error_text(result),
         log);
  return {read(api, api.ptx, program, true), read(api, api.cubin, program, false), log};
}

}  // namespace heddle
