// A failure at each call to shaderc and NVRTC.
#include <shaderc/shaderc.h>

#include <utility>

#include "fault_sweep.hpp"
#include "heddle/codegen/codegen.hpp"
#include "heddle/codegen/detail/nvrtc.hpp"

using namespace heddle;
using namespace heddle::detail;
using namespace heddle::testing;

namespace {

template <class Function, int Index>
struct NvrtcHook;

template <class... Args, int Index>
struct NvrtcHook<int (*)(Args...), Index> {
  static inline int (*real)(Args...);

  static int call(Args... args) {
    constexpr int kInternalError = 11;
    if (!faults().strikes("NVRTC")) return real(args...);
    return faults().kind == ErrorKind::toolchain ? kInternalError : Nvrtc::kOutOfMemory;
  }
};

template <int Index, class Function>
void make_fallible(Function& function) {
  using Hook = NvrtcHook<Function, Index>;
  Hook::real = std::exchange(function, Hook::call);
}

/// While it lives, each of NVRTC's functions may fail, and its programs are counted.
class HookedNvrtc {
 public:
  HookedNvrtc() {
    Nvrtc& api = nvrtc();
    real = api;
    api.create = [](auto... args) {
      ++faults().live["NVRTC's program"];
      return real.create(args...);
    };
    api.destroy = [](Nvrtc::Handle* program) {
      --faults().live["NVRTC's program"];
      return real.destroy(program);
    };
    make_fallible<0>(api.create);
    make_fallible<1>(api.compile);
    make_fallible<2>(api.log.size);
    make_fallible<3>(api.log.data);
    make_fallible<4>(api.ptx.size);
    make_fallible<5>(api.ptx.data);
    make_fallible<6>(api.cubin.size);
    make_fallible<7>(api.cubin.data);
  }
  HookedNvrtc(const HookedNvrtc&) = delete;
  HookedNvrtc& operator=(const HookedNvrtc&) = delete;
  ~HookedNvrtc() { nvrtc() = real; }

 private:
  static inline Nvrtc real;
};

bool shaderc_may_fail = false;

}  // namespace

// The linker puts this in front of shaderc, which gives no result when it cannot allocate one.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" decltype(shaderc_compile_into_spv) __real_shaderc_compile_into_spv;
extern "C" shaderc_compilation_result_t __wrap_shaderc_compile_into_spv(
    shaderc_compiler_t compiler, const char* source, size_t size, shaderc_shader_kind kind,
    const char* file, const char* entry, shaderc_compile_options_t options) {
  if (shaderc_may_fail && faults().strikes("shaderc")) return nullptr;
  return __real_shaderc_compile_into_spv(compiler, source, size, kind, file, entry, options);
}
// NOLINTEND(bugprone-reserved-identifier)

TEST_CASE("each call to a compiler may fail, and nothing of that compile is cached") {
  std::optional<TemporaryFolder> folder;
  const auto sweep = [&](const char* id, ErrorKind kind) {
    const auto open = [&] { return Device::open(id, {.cache_dir = folder->path()}); };
    folder.emplace();
    return sweep_faults(open, launch_steps, kind, 1, [&] {
      faults().failures = 0;
      const Device again = open();
      CHECK((can_add(again, 1) && can_add(again, 10)));
      CHECK(again.stats().disk_hits == 2);
      folder.emplace();
    });
  };
  if (try_open("vulkan")) {
    shaderc_may_fail = true;
    CHECK(sweep("vulkan", ErrorKind::toolchain).errors >= 2);
    shaderc_may_fail = false;
  }
  if (const std::optional<Device> device = try_open("cuda-sim")) {
    CHECK(can_add(*device));  // After this the simulator is offered no cubins.
    const HookedNvrtc hooked;
    CHECK(sweep("cuda-sim", ErrorKind::toolchain).errors == 16);
    faults() = {ErrorKind::out_of_memory, 1};
    check_error([] { compile_cuda("", "sm_80"); }, {"OUT_OF_MEMORY"}, ErrorKind::out_of_memory);
  }
}
