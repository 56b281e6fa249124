#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/ir/target.hpp"
#include "heddle/runtime/detail/cuda_driver.hpp"

namespace heddle::detail::inline runtime {

/// The functions of NVIDIA's driver, or of the simulator.
struct CudaApi {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a parameter list.
#define HEDDLE_POINTER(name, parameters) CUresult(*name) parameters = nullptr;
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_POINTER)
  HEDDLE_CUDA_OPTIONAL_FUNCTIONS(HEDDLE_POINTER)
#undef HEDDLE_POINTER
  decltype(&heddleSimFault) simulator_fault = nullptr;
  decltype(&heddleSimCounters) simulator_counters = nullptr;
  const char* library = "";  ///< The path of the file that holds them.

  bool is_simulator() const { return simulator_fault != nullptr; }
  /// Unless the call succeeded, fails with "could not `doing`", the reason, and then `more`.
  void check(CUresult result, std::string_view doing, std::string_view more = {}) const;
};

/// A device that a driver lists.
struct Card {
  CUdevice device = 0;
  std::string name;
  int capability = 0;      ///< 86 for 8.6.
  int driver_version = 0;  ///< 13000 for 13.0.
  bool has_pools = false;
  bool is_integrated = false;
  std::string pci_address;
  size_t memory_bytes = 0;
  /// That of its architecture, or else of the newest older one whose PTX it can run. Without a
  /// `cuda_arch` if there is none.
  Target target;
  bool has_own_target = false;
  /// Cleared for good by the first refusal, so that later kernels do not pay for ptxas.
  std::atomic<bool> takes_cubins = false;
};

struct CudaDriver {
  CudaApi api;
  std::vector<std::shared_ptr<Card>> cards;
};

/// Each is opened once. They fail as `device`, and say what is missing.
const CudaDriver& nvidia_driver();
const CudaDriver& simulated_driver();
/// The one in a library that the process has loaded already. It may be the simulator.
const CudaDriver& loaded_driver(const std::string& library);

/// Reads a card's properties and chooses its target.
std::shared_ptr<Card> examine_card(const CudaApi& api, int ordinal);

}  // namespace heddle::detail::inline runtime
