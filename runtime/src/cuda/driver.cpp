#include "cuda/driver.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/shared_library.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline runtime {
namespace {

constexpr const char* kSimulatorFile = "libheddle-cuda-sim.so";

/// The errors after which, by NVIDIA's manual, the process can do no more work on the card.
bool is_fatal(CUresult result) {
  // No kernel of heddle's causes these, but another library that shares the context may.
  constexpr CUresult kTensorMemoryLeak{721};
  constexpr CUresult kExternalDevice{911};
  if (result == kTensorMemoryLeak || result == kExternalDevice) return true;
  switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED: return true;
    default: return false;
  }
}

ErrorKind kind_of(CUresult result, bool is_simulator) {
  if (is_fatal(result)) return is_simulator ? ErrorKind::check : ErrorKind::device_lost;
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return ErrorKind::out_of_memory;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: return ErrorKind::unsupported;
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION: return ErrorKind::toolchain;
    default: return ErrorKind::device;
  }
}

SharedLibrary open_nvidia_library() try {
  return {{"libcuda.so.1"}, true};
} catch (const Error& error) {
  fail(ErrorKind::device, "NVIDIA's driver is not installed ({})", error.what());
}

SharedLibrary open_simulator_library() try {
  const char* chosen = std::getenv("HEDDLE_CUDA_SIM");
  if (chosen != nullptr && *chosen != '\0') return {{chosen}, true};
  std::error_code error;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "lib" /
      kSimulatorFile;
  if (!error && std::filesystem::exists(beside, error)) return {{beside.c_str()}, true};
  return {{kSimulatorFile}, true};
} catch (const Error& error) {
  fail(ErrorKind::device, "the CUDA simulator is not installed ({}). HEDDLE_CUDA_SIM can name it",
       error.what());
}

template <class Function>
void bind_if_present(const SharedLibrary& library, Function*& function, const char* name) try {
  library.bind(function, name);
} catch (const Error&) {
  function = nullptr;
}

CudaApi bind_functions(const SharedLibrary& library, bool is_simulator) try {
  CudaApi api;
#define HEDDLE_BIND(name, parameters) library.bind(api.name, #name);
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_BIND)
#undef HEDDLE_BIND
#define HEDDLE_BIND(name, parameters) bind_if_present(library, api.name, #name);
  HEDDLE_CUDA_OPTIONAL_FUNCTIONS(HEDDLE_BIND)
#undef HEDDLE_BIND
  if (is_simulator) {
    library.bind(api.simulator_fault, "heddleSimFault");
    library.bind(api.simulator_counters, "heddleSimCounters");
  }
  if (Dl_info found; dladdr(reinterpret_cast<void*>(api.cuInit), &found) != 0)
    api.library = found.dli_fname;
  return api;
} catch (const Error& error) {
  fail(ErrorKind::device, "{} ({})",
       is_simulator ? "this library is not heddle's CUDA simulator"
                    : "NVIDIA's driver is too old: one for CUDA 12.0 or later is needed",
       error.what());
}

CudaDriver start(const SharedLibrary& library, bool is_simulator) {
  CudaDriver driver{bind_functions(library, is_simulator)};
  const CudaApi& api = driver.api;
  const CUresult started = api.cuInit(0);
  if (started == CUDA_ERROR_STUB_LIBRARY)
    fail(ErrorKind::device, "NVIDIA's driver is not installed: libcuda.so.1 is the toolkit's stub");
  int count = 0;
  if (started != CUDA_ERROR_NO_DEVICE) {
    api.check(started, "start CUDA");
    api.check(api.cuDeviceGetCount(&count), "count the CUDA devices");
  }
  if (count == 0) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    fail(ErrorKind::device, "NVIDIA's driver lists no device{}",
         visible == nullptr ? "" : fmt::format(", and CUDA_VISIBLE_DEVICES is '{}'", visible));
  }
  for (int ordinal = 0; ordinal < count; ++ordinal)
    driver.cards.push_back(examine_card(api, ordinal));
  return driver;
}

/// PTX runs on every later architecture, unless its own ends in a letter, as sm_90a does.
void choose_target(Card& card) {
  int64_t best = 0;
  for (const Target& target : known_targets()) {
    if (target.api != Api::cuda) continue;
    std::string_view digits = std::string_view(target.cuda_arch).substr(3);
    const bool is_specific = digits.ends_with('a');
    if (is_specific) digits.remove_suffix(1);
    const int64_t capability = parse_integer(digits).value_or(0);
    const bool runs = is_specific ? capability == card.capability : capability <= card.capability;
    if (!runs || capability <= best) continue;
    best = capability;
    card.target = target;
  }
  card.takes_cubins = card.has_own_target = best == card.capability;
}

}  // namespace

void CudaApi::check(CUresult result, std::string_view doing, std::string_view more) const {
  if (result == CUDA_SUCCESS) return;
  std::string reason = is_simulator() ? simulator_fault() : "";
  const char* text = nullptr;
  if (reason.empty()) reason = cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "an error";
  const std::string name = cuGetErrorName(result, &text) == CUDA_SUCCESS
                               ? text
                               : fmt::format("CUDA error {}", unsigned{result});
  const ErrorKind kind = kind_of(result, is_simulator());
  fail(kind, "could not {}: {} ({}){}{}", doing, reason, name,
       kind == ErrorKind::device_lost ? ". The CUDA device is lost until the process ends" : "",
       more);
}

const CudaDriver& nvidia_driver() {
  static const CudaDriver driver = start(open_nvidia_library(), false);
  return driver;
}

const CudaDriver& simulated_driver() {
  static const CudaDriver driver = start(open_simulator_library(), true);
  return driver;
}

const CudaDriver& loaded_driver(const std::string& library) {
  // Another driver than the context's own would take its handle for a pointer of its own.
  void* const handle = library.empty() ? nullptr : dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr)
    reject("the process has not loaded '{}', so the CUDA context is not that driver's", library);
  if (dlsym(handle, "cuInit") == nullptr) reject("'{}' is not a CUDA driver", library);
  static std::mutex mutex;
  static std::map<void*, CudaDriver> drivers;
  const std::scoped_lock lock(mutex);
  if (!drivers.contains(handle)) {
    const bool is_simulator = dlsym(handle, "heddleSimFault") != nullptr;
    drivers.emplace(handle, start({{library.c_str()}, true}, is_simulator));
  }
  return drivers.at(handle);
}

std::shared_ptr<Card> examine_card(const CudaApi& api, int ordinal) {
  const std::string doing = fmt::format("examine CUDA device {}", ordinal);
  auto card = std::make_shared<Card>();
  api.check(api.cuDeviceGet(&card->device, ordinal), doing);
  api.check(api.cuDriverGetVersion(&card->driver_version), doing);
  std::array<char, 256> name = {};
  api.check(api.cuDeviceGetName(name.data(), int(name.size()) - 1, card->device), doing);
  card->name = name.data();
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    api.check(api.cuDeviceGetAttribute(&value, which, card->device), doing);
    return value;
  };
  card->capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  card->has_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  card->is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
  card->pci_address = fmt::format(
      "{:04x}:{:02x}:{:02x}.0", attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
      attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID), attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
  api.check(api.cuDeviceTotalMem_v2(&card->memory_bytes, card->device), doing);

  choose_target(*card);
  Target& target = card->target;
  if (api.cuTensorMapEncodeTiled == nullptr) target.tensor_copies = false;
  target.compute_units = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  target.max_invocations = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  target.max_workgroup_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  target.max_grid[0] = attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
  target.max_grid[1] = attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
  target.max_grid[2] = attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
  return card;
}

}  // namespace heddle::detail::inline runtime
