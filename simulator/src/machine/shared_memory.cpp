#include "machine/shared_memory.hpp"

#include <algorithm>
#include <cstring>

namespace heddle::sim {
namespace {

/// The most distinct addresses that fall on one bank. A unit is as wide as the access.
uint32_t worst_bank(const Addresses& offsets, Mask lanes, uint32_t unit_shift) {
  const uint32_t banks = 128 >> unit_shift;
  std::array<uint32_t, kLanes> first_units;
  std::array<uint32_t, kLanes> later_units;
  std::array<uint8_t, kLanes> depths{};
  uint32_t later = 0;
  uint32_t worst = 1;
  for (const uint32_t lane : EachLane{lanes}) {
    const auto unit = uint32_t(offsets[lane] >> unit_shift);
    const uint32_t bank = unit & (banks - 1);
    const auto end = later_units.begin() + later;
    if (depths[bank] == 0) {
      depths[bank] = 1;
      first_units[bank] = unit;
    } else if (first_units[bank] != unit && std::find(later_units.begin(), end, unit) == end) {
      later_units[later++] = unit;
      worst = std::max<uint32_t>(worst, ++depths[bank]);
    }
  }
  return worst;
}

}  // namespace

SharedMemory::SharedMemory(uint32_t bytes, uint32_t granule, uint32_t warps)
    : data_(bytes),
      shift_(std::countr_zero(granule)),
      writes_(bytes / granule),
      reads_(bytes / granule),
      meetings_(warps),
      fences_(warps) {}

void SharedMemory::start_workgroup() {
  start_ = barrier_ = ++now_;
  loans_.clear();
}

void SharedMemory::barrier() {
  barrier_ = ++now_;
  for (Fences& fences : fences_) fences.published = fences.latest;
}

void SharedMemory::sync_lanes(uint32_t warp, Mask lanes) {
  Lanes now;
  now.fill(++now_);
  if (lanes == kAllLanes)
    meetings_[warp].everyone = now_;
  else
    for (const uint32_t lane : EachLane{lanes}) assign(meetings_[warp].pairs[lane], now, lanes);
}

void SharedMemory::note_write(uint64_t offset, uint32_t bytes, Accessor who, const uint8_t* value) {
  check_not_lent(offset, who);
  for (uint64_t cell = offset >> shift_; cell < (offset + bytes) >> shift_; ++cell) {
    Record& write = writes_[cell];
    if (reads_[cell].time >= barrier_) check_after(reads_[cell], cell, who, Kind::write);
    // Threads that hold copies of one value may all store it: no order gives another result.
    if (write.kind == Kind::write && write.time >= barrier_ &&
        std::memcmp(at(offset), value, bytes) == 0) {
      join(write, who, Kind::write);
      continue;
    }
    check_after(write, cell, who, Kind::write);
    write = record(who, Kind::write);
  }
}

void SharedMemory::note_atomic(uint64_t offset, uint32_t bytes, Accessor who) {
  check_not_lent(offset, who);
  for (uint64_t cell = offset >> shift_; cell < (offset + bytes) >> shift_; ++cell) {
    Record& write = writes_[cell];
    check_after(reads_[cell], cell, who, Kind::atomic);
    if (write.kind == Kind::atomic && write.time >= start_) {
      join(write, who, Kind::atomic);
    } else {
      check_readable(cell, bytes, who, Kind::atomic);
      write = record(who, Kind::atomic);
    }
  }
}

void SharedMemory::start_copy(uint64_t offset, uint32_t bytes, Accessor who) {
  check_not_lent(offset, who);
  for (uint64_t cell = offset >> shift_; cell < (offset + bytes) >> shift_; ++cell) {
    check_after(writes_[cell], cell, who, Kind::in_flight);
    check_after(reads_[cell], cell, who, Kind::in_flight);
    writes_[cell] = record(who, Kind::in_flight);
  }
}

void SharedMemory::finish_copy(uint64_t offset, uint32_t bytes) {
  for (uint64_t cell = offset >> shift_; cell < (offset + bytes) >> shift_; ++cell) {
    writes_[cell].kind = Kind::write;
    writes_[cell].time = now_;
    writes_[cell].is_copied = true;
  }
}

void SharedMemory::fence_proxy(uint32_t warp, Mask lanes) {
  ++now_;
  for (const uint32_t lane : EachLane{lanes}) fences_[warp].latest[lane] = now_;
}

void SharedMemory::lend(uint64_t offset, Accessor who) {
  note_read(offset, kChunkBytes, who);
  for (uint64_t cell = offset >> shift_; cell < (offset + kChunkBytes) >> shift_; ++cell) {
    const Record& write = writes_[cell];
    // Triton puts no fence after cp.async, and cards run its kernels.
    if (write.is_copied || write.time < start_) continue;
    for (const uint32_t lane : EachLane{write.lanes})
      if (fences_[write.warp].published[lane] <= write.time)
        fail(CUDA_ERROR_LAUNCH_FAILED,
             "thread {} stored byte {} of shared memory at line {}, and no fence.proxy.async of "
             "its own and barrier have followed",
             write.warp * kLanes + lane, cell << shift_, write.line);
  }
  loans_.resize(data_.size() / kChunkBytes + 1);
  Loan& loan = loans_[offset / kChunkBytes];
  loan = {loan.readers + 1, who.line};
}

void SharedMemory::take_back(uint64_t offset, Accessor who) {
  --loans_[offset / kChunkBytes].readers;
  note_read(offset, kChunkBytes, who);
}

void SharedMemory::check_not_lent(uint64_t offset, Accessor who) const {
  if (!loans_.empty() && loans_[offset / kChunkBytes].readers != 0)
    fail_lane(first_lane(who.lanes), CUDA_ERROR_LAUNCH_FAILED,
              "byte {} of shared memory is written before every warp has waited for the wgmma that "
              "reads it (line {})",
              offset, loans_[offset / kChunkBytes].line);
}

Mask SharedMemory::unordered_lanes(const Record& earlier, Accessor who) const {
  const Meetings& met = meetings_[who.warp];
  if (met.everyone > earlier.time) return 0;
  Mask unordered = 0;
  for (const uint32_t before : EachLane{earlier.lanes})
    for (const uint32_t after : EachLane{who.lanes})
      if (before != after && met.pairs[before][after] <= earlier.time) unordered |= 1U << before;
  return unordered;
}

void SharedMemory::check_readable(uint64_t cell, uint32_t bytes, Accessor who, Kind kind) const {
  // Code may read a whole word and keep only the part that was written.
  const uint64_t together = std::max(std::min(bytes, 4U) >> shift_, 1U);
  const Record* word = &writes_[cell / together * together];
  if (std::all_of(word, word + together, [&](const Record& write) { return write.time < start_; }))
    fail_lane(first_lane(who.lanes), CUDA_ERROR_LAUNCH_FAILED,
              "byte {} of shared memory is read but was never written", cell << shift_);
  check_after(writes_[cell], cell, who, kind);
}

void SharedMemory::check_after(const Record& earlier, uint64_t cell, Accessor who,
                               Kind kind) const {
  static constexpr std::array kNames = {"read", "write", "atomic", "cp.async"};
  if (earlier.kind == Kind::in_flight && earlier.time >= start_)
    fail_lane(first_lane(who.lanes), CUDA_ERROR_LAUNCH_FAILED,
              "this {} touches byte {} of shared memory before thread {} has waited for its "
              "cp.async at line {}",
              kNames[size_t(kind)], cell << shift_,
              earlier.warp * kLanes + first_lane(earlier.lanes), earlier.line);
  if (earlier.time < barrier_) return;
  const uint32_t warp = earlier.warp != who.warp ? earlier.warp : earlier.other_warp;
  const Mask lanes = warp == who.warp ? unordered_lanes(earlier, who) : kAllLanes;
  if (lanes == 0) return;
  // Where several lanes make this access, the one to name is not the one it races with.
  const Mask others = who.lanes & ~(warp == who.warp ? 1U << first_lane(lanes) : 0);
  fail_lane(
      first_lane(others), CUDA_ERROR_LAUNCH_FAILED,
      "race on byte {} of shared memory: no {} separates this {} from a {} by {} (line {})",
      cell << shift_, warp == who.warp ? "bar.warp.sync" : "barrier", kNames[size_t(kind)],
      kNames[size_t(earlier.kind)],
      warp == who.warp ? fmt::format("lane {}", first_lane(lanes)) : fmt::format("warp {}", warp),
      earlier.line);
}

void count_passes(const Addresses& offsets, Mask lanes, uint32_t bytes,
                  HeddleSimCounters& counters) {
  // A pass moves 128 bytes, so wide accesses go by half and quarter warps.
  const uint32_t unit_shift = std::countr_zero(std::max(bytes, 4U));
  const uint32_t together = 128 >> unit_shift;
  for (uint32_t first = 0; first < kLanes; first += together) {
    const Mask part = lanes & (kAllLanes >> (kLanes - together) << first);
    if (part == 0) continue;
    counters.shared_passes += worst_bank(offsets, part, unit_shift);
    ++counters.shared_ideal_passes;
  }
}

}  // namespace heddle::sim
