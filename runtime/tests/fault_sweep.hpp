// Makes each call to a driver fail in turn, through one whole use of a device.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "testing/support.hpp"

namespace heddle::testing {

/// out = in + amount, for 64 words.
Program add_program(uint32_t amount);
bool can_add(const Device& device, uint32_t amount = 1);

/// What stands between heddle and a driver asks this about each call.
struct Faults {
  /// Whether this call fails. Ask only for a function that can fail as `kind`.
  bool strikes(const std::string& function);

  ErrorKind kind = ErrorKind::out_of_memory;
  int calls_before = -1;  ///< That pass before the first failure. Negative: all do.
  int failures = 1;       ///< In a row.
  std::string first_struck;
  std::map<std::string, int> live;  ///< Objects made and not destroyed, by their kind.
  std::vector<std::string> misuses;
};

/// The one that drivers' stand-ins use, since a C function has no state of its own.
Faults& faults();
/// Kernels are compiled on several threads, so a stand-in holds this through each call.
inline std::mutex stand_in_mutex;

struct SweepCounts {
  int calls = 0;
  int errors = 0;  ///< The other calls' failures were recovered from.
  std::set<std::string> functions;
};

/// Steps on a device. They own all that they make, and each may be tried again.
using Steps = std::vector<std::function<void(const Device&)>>;
/// Allocates, writes, compiles, records, submits, waits, times and reads.
Steps launch_steps();
/// Compiles a graph with constants and temporaries, and calls it at two sizes.
Steps graph_steps();

/// Opens a device, takes the steps and closes it, once for each call that can fail. An error must
/// be of that kind. After a loss all later work must fail so too; after any other, the step must
/// work when tried again. Nothing may be left. `closed` runs after each round.
SweepCounts sweep_faults(const std::function<Device()>& open, Steps (*steps)(), ErrorKind kind,
                         int failures = 1, const std::function<void()>& closed = {});

}  // namespace heddle::testing
