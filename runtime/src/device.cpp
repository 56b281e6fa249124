#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

#include "backend.hpp"
#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/compile_once.hpp"
#include "heddle/runtime/detail/dispatch.hpp"
#include "heddle/runtime/detail/tuning_table.hpp"
#include "heddle/runtime/detail/verdicts.hpp"
#include "heddle/support/parallel.hpp"

namespace heddle {

using detail::Internals;
using detail::reject;

constexpr uint64_t kMaxBytes = uint64_t{1} << 48;

struct detail::DeviceState {
  /// Threads that want the same kernel wait for one compile, and others carry on.
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<const CompiledKernel> kernel;
  };

  DeviceState(std::unique_ptr<Backend> opened, const DeviceOptions& options)
      : backend(std::move(opened)),
        disk_cache(options.cache_dir),
        tuning(backend->info, backend->target, options, disk_cache.folder()),
        dump_folder(Dump::folder_for(options.dump_dir)) {}

  Slot& slot_for(const Program& program) {
    const std::string key = hash(program);
    const std::scoped_lock lock(mutex);
    return kernels[key];
  }

  std::shared_ptr<const CompiledKernel> compile(const Program& program) {
    Slot& slot = slot_for(program);
    const std::scoped_lock lock(slot.mutex);
    if (slot.kernel) {
      ++backend->ledger->memory_hits;
      return slot.kernel;
    }
    return slot.kernel = compile_anew(program, Simplifier::on, dump_folder);
  }

  std::shared_ptr<const CompiledKernel> compile_anew(const Program& program, Simplifier simplifier,
                                                     const std::filesystem::path& dumps) const {
    Dump dump(dumps, program, backend->target, simplifier);
    try {
      LegalProgram legal = legalise(program, backend->target, simplifier, dump.pass_observer());
      std::shared_ptr<CompiledKernel> kernel = backend->compile(program, legal, disk_cache, dump);
      kernel->owner = backend->ledger;
      kernel->program = canonicalise(program);
      kernel->maps = TensorMaps(legal.program);
      kernel->legal = std::move(legal);
      return kernel;
    } catch (const Error& error) {
      dump.write_failure(error);
      throw;
    }
  }

  void check_owned(const Owned* thing, std::string_view what) const {
    if (thing == nullptr || thing->owner != backend->ledger)
      reject("this {} does not belong to device {}", what, backend->info.id);
  }

  void check_transfer(const Buffer& buffer, size_t bytes) const {
    check_owned(Internals::of(buffer).get(), "buffer");
    if (bytes > buffer.size()) reject("{} bytes do not fit a buffer of {}", bytes, buffer.size());
  }

  std::unique_ptr<Backend> backend;
  DiskCache disk_cache;
  TuningTable tuning;
  Verdicts verdicts{backend->target.api == Api::cuda && !backend->validated};
  std::filesystem::path dump_folder;
  std::mutex mutex;
  std::map<std::string, Slot> kernels;
};

Buffer Internals::buffer(std::shared_ptr<Allocation> allocation) {
  Buffer whole;
  whole.size_ = allocation->size;
  whole.allocation_ = std::move(allocation);
  return whole;
}

Buffer Internals::adopt(const Device& device, std::shared_ptr<Allocation> allocation,
                        uint64_t misalignment, uint64_t size) {
  if (size > kMaxBytes) reject("no device has {} bytes to adopt", size);
  allocation->is_adopted = true;
  allocation->size = misalignment + size;
  allocation->owner = of(device).ledger;
  return buffer(std::move(allocation)).view(misalignment, size);
}

detail::Launches Internals::launches_on(const Device& device, const Commands& commands) {
  for (const auto& launch : of(commands)) state(device).check_owned(&of(launch->kernel), "kernel");
  return of(commands);
}

Device Internals::device(std::unique_ptr<Backend> backend, const DeviceOptions& options) {
  return Device(std::make_shared<DeviceState>(std::move(backend), options));
}

detail::Backend& Internals::of(const Device& device) { return *device.state_->backend; }
detail::DeviceState& Internals::state(const Device& device) { return *device.state_; }

Kernel detail::compile_once(const Device& device, const Program& program, Simplifier simplifier) {
  const DeviceState& state = Internals::state(device);
  return Internals::kernel(state.compile_anew(program, simplifier, state.dump_folder));
}

Kernel detail::compile_privately(const Device& device, const Program& program) {
  return Internals::kernel(Internals::state(device).compile_anew(program, Simplifier::on, {}));
}

detail::TuningTable& detail::tuning_of(const Device& device) {
  return Internals::state(device).tuning;
}

detail::Verdicts& detail::verdicts_of(const Device& device) {
  return Internals::state(device).verdicts;
}

const detail::DiskCache& detail::disk_cache_of(const Device& device) {
  return Internals::state(device).disk_cache;
}

Buffer Buffer::view(uint64_t offset, uint64_t size) const {
  if (offset > size_ || size > size_ - offset)
    reject("{} bytes from byte {} do not lie in a buffer of {}", size, offset, size_);
  Buffer part = *this;
  part.offset_ += offset;
  part.size_ = size;
  return part;
}

detail::Address detail::address_of(const Extent& extent) {
  const Allocation& memory = *extent.allocation;
  const void* holder = memory.space == 0 ? static_cast<const void*>(&memory) : memory.owner.get();
  // A start that was rounded down may have wrapped, and this brings it back.
  const uint64_t start = memory.start + kAllocationAlignment;
  return {{reinterpret_cast<uintptr_t>(holder), memory.space}, start + extent.offset};
}

detail::Address detail::address_of(const Buffer& buffer) {
  return address_of(Extent{Internals::of(buffer).get(), buffer.offset(), buffer.size()});
}

bool Buffer::overlaps(const Buffer& other) const {
  if (size_ == 0 || other.size_ == 0) return false;
  const detail::Address a = detail::address_of(*this), b = detail::address_of(other);
  return a.space == b.space && a.start < b.start + other.size_ && b.start < a.start + size_;
}

const Program& Kernel::program() const { return kernel_->program; }

void Event::wait() const { completion_->wait(); }

std::vector<double> Event::launch_ms() const {
  wait();
  return completion_->launch_ms();
}

const DeviceInfo& Device::info() const { return state_->backend->info; }
const Target& Device::target() const { return state_->backend->target; }
bool Device::is_validated() const { return state_->backend->validated; }

DeviceStats Device::stats() const {
  const detail::Ledger& ledger = *state_->backend->ledger;
  return {ledger.compiles,    ledger.disk_hits,
          ledger.memory_hits, double(ledger.compile_ns) * 1e-6,
          ledger.allocations, ledger.allocated_bytes,
          ledger.barriers};
}

uint64_t Device::free_bytes() const {
  const uint64_t total = info().memory_bytes;
  return state_->backend->free_bytes().value_or(total - std::min(total, stats().allocated_bytes));
}

Buffer Device::allocate(uint64_t bytes) const {
  if (bytes > kMaxBytes) detail::fail(ErrorKind::out_of_memory, "no device has {} bytes", bytes);
  std::shared_ptr<detail::Allocation> allocation = state_->backend->allocate(bytes);
  allocation->size = bytes;
  allocation->owner = state_->backend->ledger;
  allocation->owner->allocated_bytes += bytes;
  ++allocation->owner->allocations;
  return Internals::buffer(std::move(allocation));
}

Buffer Device::upload(std::span<const std::byte> bytes) const {
  Buffer buffer = allocate(bytes.size());
  write(buffer, bytes);
  return buffer;
}

void Device::write(const Buffer& buffer, std::span<const std::byte> bytes) const {
  state_->check_transfer(buffer, bytes.size());
  if (Internals::of(buffer)->is_read_only) reject("this buffer is read-only");
  if (!bytes.empty()) state_->backend->write(Internals::of(buffer), buffer.offset(), bytes);
}

void Device::read(const Buffer& buffer, std::span<std::byte> bytes) const {
  state_->check_transfer(buffer, bytes.size());
  if (!bytes.empty()) state_->backend->read(Internals::of(buffer), buffer.offset(), bytes);
}

Kernel Device::compile(const Program& program) const { return compile_all({&program, 1})[0]; }

std::vector<Kernel> Device::compile_all(std::span<const Program> programs) const {
  const auto start = std::chrono::steady_clock::now();
  std::vector<Kernel> kernels(programs.size(), Internals::kernel(nullptr));
  detail::in_parallel(programs.size(), [&](size_t i) {
    kernels[i] = Internals::kernel(state_->compile(programs[i]));
  });
  state_->backend->ledger->compile_ns +=
      std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  return kernels;
}

Recording Device::record(const Commands& commands, Timing timing) const {
  std::shared_ptr<detail::Recorded> recorded =
      state_->backend->record(Internals::launches_on(*this, commands), timing);
  recorded->owner = state_->backend->ledger;
  return Internals::recording(std::move(recorded));
}

Event Device::submit(const Recording& recording) const {
  state_->check_owned(Internals::of(recording).get(), "recording");
  return Internals::event(state_->backend->submit(Internals::of(recording)));
}

}  // namespace heddle
