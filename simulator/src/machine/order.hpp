// What happens before what in a workgroup, by vector clocks. There is one count of time, which
// moves on at each synchronisation, and a thread knows of another's events up to some time.
#pragma once

#include <cstddef>
#include <vector>

#include "machine/lanes.hpp"

namespace heddle::sim {

/// The lanes of one warp that make an access, and its PTX line.
struct Accessor {
  uint32_t warp = 0;
  Mask lanes = 0;
  uint32_t line = 0;

  uint32_t first_thread() const { return warp * kLanes + first_lane(lanes); }
};

/// What may be known of a thread: that its accesses are done, that its cp.asyncs have landed, and
/// that a fence.proxy.async has followed either.
enum class Track : uint8_t { accesses, copies, fenced_accesses, fenced_copies };

/// It covers the events that are earlier than its times.
struct Clock {
  std::vector<Lanes> threads;    ///< For each `Track`, for each warp.
  Lanes progress{};              ///< How far each warp has run, whatever became of its accesses.
  std::vector<uint32_t> phases;  ///< For each mbarrier, when a phase of it ended.

  void join(const Clock& other);
  /// Leaves out `threads`.
  void join_progress(const Clock& other);
};

void keep_latest(Lanes& times, const Lanes& others);

class Order {
 public:
  explicit Order(uint32_t warps);

  uint32_t now() const { return now_; }
  /// What is earlier is another workgroup's, so no clock ever has to be reset.
  uint32_t start() const { return start_; }
  /// Everyone knows of the accesses before this.
  uint32_t last_barrier() const { return barrier_; }
  uint32_t tick() { return ++now_; }

  void start_workgroup();
  /// Of the whole workgroup.
  void barrier();
  void sync_lanes(Accessor who);
  void fence_proxy(Accessor who);

  /// Passes on how far the lanes have run, and orders none of their accesses.
  void signal(Accessor who, Clock& to);
  /// A signal, with all that the lanes have done and know.
  void release(Accessor who, Clock& to);
  /// A signal, with the lanes' cp.asyncs so far.
  void release_copies(Accessor who, Clock& to);
  void acquire(Accessor who, const Clock& from);
  /// One thread learns that its cp.asyncs before `time` have landed.
  void acquire_own_copies(Accessor who, uint32_t time);

  /// The lanes of `earlier` whose event at `time` some lane of `who` does not know of.
  Mask unknown(Track track, Accessor earlier, uint32_t time, Accessor who) const;
  /// Whether all of `who` know of a phase of the mbarrier that ended after `time`.
  bool knows_phase(Accessor who, uint32_t mbarrier, uint32_t time) const;
  /// How far any of `who` knows each warp to have run.
  Lanes progress(Accessor who) const;

 private:
  /// Lanes that know the same. Most warps have one view.
  struct View {
    Mask lanes = kAllLanes;
    Clock clock;
  };

  size_t row(Track track, uint32_t warp) const { return size_t(track) * views_.size() + warp; }
  void stamp(Clock& clock, Track track, Accessor who, uint32_t time) const;
  /// The warp's views, each now wholly in `who` or wholly outside.
  std::vector<View>& split(Accessor who);
  void merge_views();

  std::vector<std::vector<View>> views_;  ///< For each warp.
  /// Until then `barrier_` says all that a barrier passes on, and it need not join the clocks.
  bool has_signalled_ = false;
  uint32_t now_ = 0;
  uint32_t start_ = 0;
  uint32_t barrier_ = 0;
};

}  // namespace heddle::sim
