#include "heddle/codegen/detail/nvrtc.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "heddle/codegen/codegen.hpp"
#include "heddle/codegen/detail/toolchain.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/shared_library.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {
namespace {

using detail::fail;
using detail::Nvrtc;
using Handle = Nvrtc::Handle;

/// The newest first. The toolkit's folder is often not on the loader's path.
constexpr std::array kLibraries = {"libnvrtc.so.13",
                                   "/usr/local/cuda/lib64/libnvrtc.so.13",
                                   "libnvrtc.so.12",
                                   "/usr/local/cuda/lib64/libnvrtc.so.12",
                                   "/usr/local/cuda-12/lib64/libnvrtc.so.12",
                                   "libnvrtc.so"};

/// From this version NVRTC keeps a cache in the driver, and ptxas reports nothing for a hit.
constexpr int kFirstWithCache = 12090;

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

Nvrtc bind_functions(const detail::SharedLibrary& library) {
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
  int (*version)(int*, int*) = nullptr;
  library.bind(version, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  check(api, version(&major, &minor));
  api.version = 1000 * major + 10 * minor;
  return api;
}

/// Each is large, so it is opened only once those before it will not do.
Nvrtc& open_library(const char* name) {
  static std::mutex mutex;
  static std::map<std::string_view, Nvrtc> opened;
  const std::scoped_lock lock(mutex);
  if (!opened.contains(name)) opened.emplace(name, bind_functions({{name}, false}));
  return opened.at(name);
}

/// The first that opens and is accepted. It fails only if none opens.
Nvrtc* find_nvrtc(const std::function<bool(const Nvrtc&)>& accepts) {
  std::vector<std::string> reasons;
  for (const char* name : kLibraries) {
    Nvrtc* api = nullptr;
    try {
      api = &open_library(name);
    } catch (const Error& error) {
      reasons.emplace_back(error.what());
    }
    if (api != nullptr && accepts(*api)) return api;
  }
  if (reasons.size() < kLibraries.size()) return nullptr;
  fail(ErrorKind::toolchain, "PTX and cubins need NVRTC 12 or 13, which could not be opened ({})",
       reasons[0]);
}

/// NVRTC gives all of it only at the head of its PTX, so this also shows that it knows `arch`.
std::string release_for(const Nvrtc& api, std::string_view arch) {
  static std::mutex mutex;
  static std::map<std::pair<const Nvrtc*, std::string>, std::string> releases;
  const std::scoped_lock lock(mutex);
  std::string& release = releases[{&api, std::string(arch)}];
  if (!release.empty()) return release;
  const std::string ptx =
      detail::compile_with(api, "", fmt::format("compute{}", arch.substr(2))).ptx;
  const size_t mark = ptx.find(", V");
  if (mark == std::string::npos) fail(ErrorKind::toolchain, "NVRTC's PTX names no version");
  return release = ptx.substr(mark + 3, ptx.find('\n', mark) - mark - 3);
}

}  // namespace

Nvrtc& detail::nvrtc() {
  static Nvrtc* const newest = find_nvrtc([](const Nvrtc&) { return true; });
  return *newest;
}

detail::FittingNvrtc detail::fitting_nvrtc(
    std::string_view arch, const std::function<std::string(const Nvrtc&)>& objection) {
  std::vector<std::string> reasons;
  const Nvrtc* found = find_nvrtc([&](const Nvrtc& api) {
    std::string reason = objection(api);
    try {
      if (reason.empty()) release_for(api, arch);
    } catch (const Error& error) {
      reason = trim(error.what());
      std::ranges::replace(reason, '\n', ' ');
    }
    // One library may go by several names.
    if (!reason.empty() && std::ranges::count(reasons, reason) == 0) reasons.push_back(reason);
    return reason.empty();
  });
  if (found == nullptr)
    fail(ErrorKind::toolchain, "no NVRTC that is installed fits it: {}", join(reasons, "; "));
  return {found, release_for(*found, arch)};
}

std::string detail::cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string detail::cuda_source_name(std::string_view source) {
  constexpr size_t kLongest = 80;
  const std::string_view head = source.substr(0, source.find('\n'));
  const size_t end = head.rfind(", generated by heddle");
  std::string stem = "kernel";
  if (head.starts_with("// ") && end != std::string_view::npos)
    stem = head.substr(3, std::min(end - 3, kLongest));
  std::ranges::replace_if(
      stem, [](char letter) { return letter != '.' && !is_identifier_character(letter); }, '_');
  return fmt::format("{}-{}.cu", stem, digest(source).substr(0, 8));
}

std::string detail::why_no_nvrtc() try {
  detail::nvrtc();
  return {};
} catch (const Error& error) {
  return error.what();
}

CudaBinary compile_cuda(std::string_view source, std::string_view arch) {
  return detail::compile_with(detail::nvrtc(), source, arch);
}

CudaBinary detail::compile_with(const Nvrtc& api, std::string_view source, std::string_view arch) {
  Handle program = nullptr;
  // NVRTC would put the working directory before a relative path, and so into the cubin.
  const std::string path = "/heddle/" + cuda_source_name(source);
  check(api, api.create(&program, std::string(source).c_str(), path.c_str(), 0, nullptr, nullptr));
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, api.destroy);

  const std::string architecture = fmt::format("--gpu-architecture={}", arch);
  std::vector options(kNvrtcOptions.begin(), kNvrtcOptions.end());
  options.push_back(architecture.c_str());
  if (api.version >= kFirstWithCache) options.push_back("--no-cache");
  const int result = api.compile(program, int(options.size()), options.data());
  const std::string log = read(api, api.log, program, true);
  if (result != 0)
    fail(kind_of(result), "NVRTC {} could not compile for {}: {}\n{}",
         cuda_version_text(api.version), arch, api.error_text(result), log);
  return {read(api, api.ptx, program, true), read(api, api.cubin, program, false), log};
}

}  // namespace heddle
