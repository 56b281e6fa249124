// A workgroup's shared memory, with a record of who last touched each part and when.
#pragma once

#include <vector>

#include "fault.hpp"
#include "machine/lanes.hpp"

namespace heddle::sim {

/// The lanes of one warp that make an access, and its PTX line.
struct Accessor {
  uint32_t warp = 0;
  Mask lanes = 0;
  uint32_t line = 0;
};

/// Offsets count from its first byte. They have been checked for bounds and alignment.
class SharedMemory {
 public:
  /// Every access is a whole number of granules, and each granule has one record.
  SharedMemory(uint32_t bytes, uint32_t granule, uint32_t warps);

  uint32_t size() const { return data_.size(); }
  uint8_t* at(uint64_t offset) { return data_.data() + offset; }

  void start_workgroup();
  void barrier();
  void sync_lanes(uint32_t warp, Mask lanes);

  void note_read(uint64_t offset, uint32_t bytes, Accessor who) {
    const uint64_t end = (offset + bytes) >> shift_;
    for (uint64_t cell = offset >> shift_; cell < end; ++cell) {
      const Record& write = writes_[cell];
      if (write.time - start_ >= barrier_ - start_ || write.kind == Kind::in_flight)
        check_readable(cell, bytes, who, Kind::read);
      join(reads_[cell], who, Kind::read);
    }
  }
  /// Call it before `value` is stored.
  void note_write(uint64_t offset, uint32_t bytes, Accessor who, const uint8_t* value);
  void note_atomic(uint64_t offset, uint32_t bytes, Accessor who);

  /// Between these two, nothing may touch the bytes.
  void start_copy(uint64_t offset, uint32_t bytes, Accessor who);
  void finish_copy(uint64_t offset, uint32_t bytes);

  /// A fence.proxy.async. After the next barrier, a wgmma may read what the lanes have stored.
  void fence_proxy(uint32_t warp, Mask lanes);
  /// Between these two a wgmma reads `kChunkBytes`, and nothing may write them.
  void lend(uint64_t offset, Accessor who);
  void take_back(uint64_t offset, Accessor who);
  static constexpr uint32_t kChunkBytes = 16;

 private:
  enum class Kind : uint8_t { read, write, atomic, in_flight };

  struct Record {
    uint32_t time = 0;
    Mask lanes = 0;
    uint32_t line = 0;
    uint8_t warp = 0;
    Kind kind = Kind::read;
    uint8_t other_warp = 0;  ///< Differs from `warp` if several warps share the record.
    bool is_copied = false;
  };

  /// When each lane of a warp last ran a proxy fence, and when it last did before a barrier.
  struct Fences {
    Lanes latest{};
    Lanes published{};
  };

  struct Loan {
    uint32_t readers = 0;
    uint32_t line = 0;
  };

  /// When each two lanes of a warp last met at a bar.warp.sync, and when all of them did.
  struct Meetings {
    std::array<Lanes, kLanes> pairs{};
    uint32_t everyone = 0;
  };

  Record record(Accessor who, Kind kind) const {
    return {now_, who.lanes, who.line, uint8_t(who.warp), kind, uint8_t(who.warp)};
  }

  /// Adds an access to a record of others that do not conflict with it.
  void join(Record& earlier, Accessor who, Kind kind) {
    if (earlier.time < barrier_) {
      earlier = record(who, kind);
    } else if (earlier.warp != who.warp) {
      earlier.other_warp = who.warp;
    } else {
      if (earlier.time != now_) earlier.lanes = unordered_lanes(earlier, who);
      earlier.lanes |= who.lanes;
      earlier.time = now_;
    }
  }

  /// Those lanes of an access by the same warp that have not met all of `who` since.
  [[gnu::noinline]] Mask unordered_lanes(const Record& earlier, Accessor who) const;
  [[gnu::noinline]] void check_readable(uint64_t cell, uint32_t bytes, Accessor who,
                                        Kind kind) const;
  void check_not_lent(uint64_t offset, Accessor who) const;
  void check_after(const Record& earlier, uint64_t cell, Accessor who, Kind kind) const;

  std::vector<uint8_t> data_;
  uint32_t shift_;
  std::vector<Record> writes_;
  std::vector<Record> reads_;
  std::vector<Meetings> meetings_;
  std::vector<Fences> fences_;
  std::vector<Loan> loans_;  ///< For each chunk, once a wgmma has run.
  /// Time moves on at each synchronisation. What is older than `start_` is another workgroup's.
  uint32_t now_ = 0;
  uint32_t start_ = 0;
  uint32_t barrier_ = 0;
};

/// Counts the passes through the banks that one warp-level access takes.
void count_passes(const Addresses& offsets, Mask lanes, uint32_t bytes,
                  HeddleSimCounters& counters);

}  // namespace heddle::sim
