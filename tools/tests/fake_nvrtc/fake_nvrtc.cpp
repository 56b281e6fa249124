// Stands in for the NVRTC of version FAKE_NVRTC, such as 12.4, and refuses what came later. The
// real one, at FAKE_NVRTC_REAL, does the work.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <utility>

namespace {

constexpr int kInvalidOption = 5;

template <class... Arguments>
int call_real(const char* name, Arguments... arguments) {
  static void* const library = dlopen(std::getenv("FAKE_NVRTC_REAL"), RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

std::pair<int, int> version() {
  const std::string text = std::getenv("FAKE_NVRTC");
  return {std::stoi(text), std::stoi(text.substr(text.find('.') + 1))};
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = version().first;
  *minor = version().second;
  return 0;
}

const char* nvrtcGetErrorString(int result) {
  return result == kInvalidOption ? "NVRTC_ERROR_INVALID_OPTION" : "NVRTC_ERROR";
}

int nvrtcCompileProgram(void* program, int count, const char* const* given) {
  const std::span options(given, count);
  const auto has = [&](std::string_view end) {
    return std::ranges::any_of(options, [&](std::string_view it) { return it.ends_with(end); });
  };
  const bool has_cache = version() >= std::pair(12, 9);
  if ((has("--no-cache") && !has_cache) || (has("_90a") && version().first < 12))
    return kInvalidOption;
  return call_real(__func__, program, count, given);
}

int nvrtcGetPTX(void* program, char* text) {
  const int result = call_real(__func__, program, text);
  const std::string_view shown = std::getenv("FAKE_NVRTC");
  if (char* release = std::strstr(text, ", V")) std::ranges::copy(shown, release + 3);
  return result;
}

int nvrtcCreateProgram(void** program, const char* source, const char* name, int count,
                       const char* const* headers, const char* const* names) {
  return call_real(__func__, program, source, name, count, headers, names);
}
int nvrtcDestroyProgram(void** program) { return call_real(__func__, program); }
int nvrtcGetProgramLogSize(void* program, size_t* size) {
  return call_real(__func__, program, size);
}
int nvrtcGetProgramLog(void* program, char* log) { return call_real(__func__, program, log); }
int nvrtcGetPTXSize(void* program, size_t* size) { return call_real(__func__, program, size); }
int nvrtcGetCUBINSize(void* program, size_t* size) { return call_real(__func__, program, size); }
int nvrtcGetCUBIN(void* program, char* cubin) { return call_real(__func__, program, cubin); }
}
