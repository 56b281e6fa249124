// Devices, and what runs on them. `Commands` is a plain value. The other classes are shared
// handles, which any thread may use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "heddle/ir/program.hpp"
#include "heddle/ir/target.hpp"

namespace heddle {

namespace detail::inline runtime {
struct Allocation;
struct CompiledKernel;
struct DeviceState;
struct Launch;
class Completion;
class Recorded;
struct Internals;
}  // namespace detail::inline runtime

/// Bytes on a device: a whole allocation, or a view of part of one. The memory is freed when the
/// last view, and the last launch that uses it, have gone, unless it was adopted from the caller.
class Buffer {
 public:
  Buffer() = default;
  uint64_t size() const { return size_; }
  /// From the start of the allocation, which is aligned to 256 bytes. For adopted memory, from the
  /// last such boundary before it.
  uint64_t offset() const { return offset_; }
  Buffer view(uint64_t offset, uint64_t size) const;
  bool overlaps(const Buffer& other) const;

 private:
  friend struct detail::Internals;
  std::shared_ptr<detail::Allocation> allocation_;
  uint64_t offset_ = 0;
  uint64_t size_ = 0;
};

/// A program, compiled for one device.
class Kernel {
 public:
  const Program& program() const;

 private:
  friend struct detail::Internals;
  explicit Kernel(std::shared_ptr<const detail::CompiledKernel> kernel)
      : kernel_(std::move(kernel)) {}
  std::shared_ptr<const detail::CompiledKernel> kernel_;
};

/// The value of a scalar parameter. The launch checks that the parameter's type can hold it.
struct Argument {
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Argument(Number number) : value(static_cast<double>(number)) {}
  double value;
};

/// Launches that take effect in order. Those that share no written bytes may overlap in time.
class Commands {
 public:
  /// Checks the buffers and arguments against the program's declarations, in their order, and
  /// computes the grid. An empty grid adds nothing.
  void launch(const Kernel& kernel, const std::vector<Buffer>& buffers,
              const std::vector<Argument>& arguments = {});
  void append(const Commands& more);

  /// These count only the launches that were added, as `Event::launch_ms` does.
  size_t size() const { return launches_.size(); }
  const Kernel& kernel(size_t index) const;

 private:
  friend struct detail::Internals;
  std::vector<std::shared_ptr<const detail::Launch>> launches_;
};

/// Commands in the device's own form, to be submitted any number of times.
class Recording {
 private:
  friend struct detail::Internals;
  explicit Recording(std::shared_ptr<detail::Recorded> recorded) : recorded_(std::move(recorded)) {}
  std::shared_ptr<detail::Recorded> recorded_;
};

/// The end of one submit.
class Event {
 public:
  /// Blocks until the work is done. A failure in it is thrown here, if not by the submit.
  void wait() const;
  /// Waits, and gives each launch's time on the device. Empty unless it was recorded with timing.
  /// A recording has one set of timestamps, so call this before it is submitted again.
  std::vector<double> launch_ms() const;

 private:
  friend struct detail::Internals;
  explicit Event(std::shared_ptr<detail::Completion> completion)
      : completion_(std::move(completion)) {}
  std::shared_ptr<detail::Completion> completion_;
};

struct DeviceInfo {
  std::string id;  ///< What `Device::open` takes.
  std::string description;
  /// Why it cannot be opened, if that is known without trying.
  std::string problem;

  enum class Kind : uint8_t { discrete, integrated, software };
  Kind kind = Kind::software;
  /// Such as `0000:01:00.0`, by which to know a card that two APIs list. It may be empty.
  std::string pci_address = {};
  uint64_t memory_bytes = 0;  ///< 0 if it has none of its own.
  uint64_t largest_allocation = UINT64_MAX;
};

/// The devices present, the fastest first. `reference` is always the last.
std::vector<DeviceInfo> list_devices();

struct DeviceOptions {
  /// Turns on Vulkan's validation layers, if they are installed. Their messages become errors.
  bool validate = false;
  /// By default `HEDDLE_CACHE_DIR`, or `heddle` in the user's cache folder. Empty: no disk cache.
  std::optional<std::filesystem::path> cache_dir;
  /// Takes the lines that `print` makes on the reference device.
  std::function<void(std::string_view line)> on_print;
  /// The schedules that tuning has found. By default `HEDDLE_TUNING_FILE`, or `tuning.json` in the
  /// cache folder. Empty: none. It is read when the device is opened, and need not exist.
  std::optional<std::filesystem::path> tuning_file;
  /// Where every stage of every compile is written, a folder a kernel. By default
  /// `HEDDLE_DUMP_DIR`. Empty: nowhere.
  std::optional<std::filesystem::path> dump_dir;
};

struct DeviceStats {
  uint64_t compiles = 0;
  uint64_t disk_hits = 0;
  uint64_t memory_hits = 0;
  double compile_ms = 0;  ///< Spent in `Device::compile`, the driver's part included.
  uint64_t allocations = 0;
  uint64_t allocated_bytes = 0;  ///< Now held, without padding.
  uint64_t barriers = 0;         ///< Recorded between launches.
};

enum class Timing : uint8_t { off, each_launch };

class Device {
 public:
  /// `cuda[:N]`, `vulkan[:N][:portable]`, `cuda-sim[:sm_XX]` or `reference[:TARGET]`. With no id,
  /// the fastest device that works, and never `cuda-sim`.
  /// `:portable` keeps a Vulkan device to the features and limits of that target.
  static Device open(std::string_view id = {}, const DeviceOptions& options = {});

  const DeviceInfo& info() const;
  const Target& target() const;
  /// Whether validation layers, or an interpreter's own checks, watch what runs.
  bool is_validated() const;
  DeviceStats stats() const;
  /// What is left of `memory_bytes`. Other processes are counted if the driver tells of them.
  uint64_t free_bytes() const;

  /// The contents are unspecified until they are written.
  Buffer allocate(uint64_t bytes) const;
  Buffer upload(std::span<const std::byte> bytes) const;
  /// These follow all earlier submits. `write` has taken its copy when it returns.
  void write(const Buffer& buffer, std::span<const std::byte> bytes) const;
  void read(const Buffer& buffer, std::span<std::byte> bytes) const;

  /// From the caches in memory and on disk where it can be.
  Kernel compile(const Program& program) const;
  /// The same for several, on as many threads as the host has cores.
  std::vector<Kernel> compile_all(std::span<const Program> programs) const;

  Recording record(const Commands& commands, Timing timing = Timing::off) const;
  /// Returns at once. Submits take effect in order.
  Event submit(const Recording& recording) const;
  Event submit(const Commands& commands) const { return submit(record(commands)); }

 private:
  friend struct detail::Internals;
  explicit Device(std::shared_ptr<detail::DeviceState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::DeviceState> state_;
};

}  // namespace heddle
