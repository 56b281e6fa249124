// What a kind of device provides. Checking arguments and caching kernels are done above this.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "disk_cache.hpp"
#include "dump.hpp"
#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/detail/tensor_map.hpp"
#include "heddle/runtime/detail/dispatch.hpp"

namespace heddle::detail::inline runtime {

/// Counters that outlive the device. Their address also tells which device a handle belongs to.
struct Ledger {
  std::atomic<uint64_t> compiles, disk_hits, memory_hits, compile_ns, allocations, allocated_bytes,
      barriers;
};

/// The base of everything that a back end hands out.
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  virtual ~Owned() = default;

  std::shared_ptr<Ledger> owner;
};

/// Every allocation starts at a multiple of this.
inline constexpr uint64_t kAllocationAlignment = 256;

struct Allocation : Owned {
  ~Allocation() override {
    if (owner && !is_adopted) owner->allocated_bytes -= size;
  }
  uint64_t size = 0;
  bool is_adopted = false;
  bool is_read_only = false;
  /// Where it lies, if another allocation may cover the same bytes: `space` names a `VkBuffer` or
  /// an address space, and `start` is a place in that. With no space it shares with none.
  uint64_t space = 0;
  uint64_t start = 0;
};

/// Some bytes of an allocation.
struct Extent {
  const Allocation* allocation;
  uint64_t offset;
  uint64_t size;
};

Address address_of(const Extent& extent);

struct CompiledKernel : Owned {
  Program program;
  LegalProgram legal;
  TensorMaps maps;  ///< The legal program's.
};

/// A buffer as a launch uses it.
struct Binding {
  std::shared_ptr<Allocation> allocation;
  uint64_t offset = 0;        ///< Where the declared elements start.
  uint64_t size = 0;          ///< Their bytes.
  uint32_t misalignment = 0;  ///< The kernel's pointer is this many bytes before them.
  bool written = false;
};

struct Launch {
  Kernel kernel;
  std::vector<Binding> bindings;
  std::vector<uint32_t> params;  ///< The legal program's: the implicit ones follow.
  std::array<uint32_t, 3> grid = {};
  std::vector<TensorMap> maps = {};
};

using Launches = std::span<const std::shared_ptr<const Launch>>;

/// What one of the legal program's bindings is given. It is empty past the buffer's end.
Binding part_of(const Launch& launch, const BoundRange& range);

/// Calls `dispatch` for each piece of the grid that the target can launch at once.
void for_each_piece(const Launch& launch,
                    const std::function<void(const std::array<uint32_t, 3>& groups,
                                             std::span<const uint32_t> params)>& dispatch);

class Recorded : public Owned {};

class Completion : public Owned {
 public:
  virtual void wait() = 0;
  virtual std::vector<double> launch_ms() = 0;
};

/// How many a back end keeps, to use again when their events have gone.
inline constexpr size_t kSpareCompletions = 64;

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::shared_ptr<Allocation> allocate(uint64_t bytes) = 0;
  virtual void write(const std::shared_ptr<Allocation>& to, uint64_t offset,
                     std::span<const std::byte> bytes) = 0;
  virtual void read(const std::shared_ptr<Allocation>& from, uint64_t offset,
                    std::span<std::byte> bytes) = 0;
  /// Counts a compile or a disk hit in the ledger, and dumps the stages after legalisation. The
  /// caller fills in the programs.
  virtual std::shared_ptr<CompiledKernel> compile(const Program& program, const LegalProgram& legal,
                                                  const DiskCache& cache, const Dump& dump) = 0;
  virtual std::shared_ptr<Recorded> record(Launches launches, Timing timing) = 0;
  virtual std::shared_ptr<Completion> submit(const std::shared_ptr<Recorded>& recorded) = 0;
  /// Empty if the driver does not tell.
  virtual std::optional<uint64_t> free_bytes() { return std::nullopt; }

  DeviceInfo info;
  Target target;
  bool validated = false;
  std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>();
};

/// For a back end's own kernel, which the device neither keeps nor dumps.
Kernel compile_privately(const Device& device, const Program& program);

const DiskCache& disk_cache_of(const Device& device);

/// Tries `open` on 0, 1, ... up to `count`. If none opens, the error gives every reason.
Device first_that_opens(size_t count, const std::function<Device(size_t)>& open);

/// The way into the public handles.
struct Internals {
  static Buffer buffer(std::shared_ptr<Allocation> allocation);
  /// A buffer over `size` bytes of the caller's memory, which the stats do not count. `allocation`
  /// starts `misalignment` bytes before them, at a multiple of `kAllocationAlignment`.
  static Buffer adopt(const Device& device, std::shared_ptr<Allocation> allocation,
                      uint64_t misalignment, uint64_t size);
  static Kernel kernel(std::shared_ptr<const CompiledKernel> kernel) {
    return Kernel(std::move(kernel));
  }
  static Recording recording(std::shared_ptr<Recorded> recorded) {
    return Recording(std::move(recorded));
  }
  static Event event(std::shared_ptr<Completion> completion) {
    return Event(std::move(completion));
  }
  static Device device(std::unique_ptr<Backend> backend, const DeviceOptions& options);

  static const std::shared_ptr<Allocation>& of(const Buffer& buffer) { return buffer.allocation_; }
  static const CompiledKernel& of(const Kernel& kernel) { return *kernel.kernel_; }
  static const std::shared_ptr<Recorded>& of(const Recording& recording) {
    return recording.recorded_;
  }
  static Launches of(const Commands& commands) { return commands.launches_; }
  static void add(Commands& commands, std::shared_ptr<const Launch> launch) {
    commands.launches_.push_back(std::move(launch));
  }
  /// Fails unless they all belong to `device`.
  static Launches launches_on(const Device& device, const Commands& commands);
  static Backend& of(const Device& device);
  static DeviceState& state(const Device& device);
};

}  // namespace heddle::detail::inline runtime
