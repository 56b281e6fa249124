#include "loops/flash_counts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "heddle/ops/attention.hpp"
#include "loops/ranking.hpp"

namespace heddle::ops {
namespace {

bool can_copy_cache(const OperandFacts& facts, const Dim& size) {
  // Other scales have to be kept in range as they are loaded.
  const bool fits_f16 = facts.encoding && (facts.encoding->scale == Encoding::Scale::none ||
                                           facts.encoding->scale == Encoding::Scale::float16);
  const bool lies_in_rows = facts.is_plain || (fits_f16 && facts.has_one_plane &&
                                               !facts.is_repacked && facts.encoding->block == 0);
  return lies_in_rows && !size.is_named() && std::fmod(facts.bytes * double(size.size), 4) == 0;
}

}  // namespace

FlashCounter::FlashCounter(const OpCall& call, const Target& target)
    : head(call.input("q").dim(-1).size),
      value_size(value_type(call).dim(3).is_named() ? 64 : value_type(call).dim(3).size),
      is_causal(call.attributes.text("causal") != "none" &&
                call.attributes.text("causal") != "false"),
      call_(call),
      target_(target),
      k_(call.input("k").element),
      v_(value_type(call).element),
      products_(product_type(call)),
      type_(product_type(call)),
      copies_(target.async_copies && can_copy_cache(k_, call.input("k").dim(3)) &&
              can_copy_cache(v_, value_type(call).dim(3))),
      is_aligned_with_end_(call.attributes.text("causal") == "bottom_right"),
      window_(call.attributes.integer("window")),
      scores_briefly_(!call.has("mask") && !has_alibi(call) &&
                      call.attributes.real("softcap") == 0) {
  if (call.attributes.flag("batch_invariant")) {
    head = call.input("q").dim(-1).is_named() ? 64 : head;
    return;
  }
  const Shape& q = call.input("q").shape;
  const Shape& k = call.input("k").shape;
  int64_t batch = q[0].size;
  int64_t kv_heads = k[1].size;
  queries = q[2].size;
  keys = k[2].size;
  if (is_paged(call)) {
    const Shape& table = call.input("page_table").shape;
    batch = std::max<int64_t>(std::min(table[0].size, q[0].size), 1);
    queries = divide_up(q[0].size, batch);
    kv_heads = k[2].size;
    keys = table[1].size * k[1].size;
  }
  queries = std::max<int64_t>(queries, 1);
  group = std::max<int64_t>(divide_up(q[1].size, std::max<int64_t>(kv_heads, 1)), 1);
  matrices = std::max<int64_t>(batch * kv_heads, 1);
}

double FlashCounter::decoded_bytes() const {
  if (call_.input("k").element == type_ && value_type(call_).element == type_) return 0;
  return double(matrices) * double(keys) * double(head + value_size) * size_of(type_);
}

double FlashCounter::keys_seen(double query) const {
  if (!is_causal) return double(keys);
  const double end = query + 1 + (is_aligned_with_end_ ? double(keys - queries) : 0);
  return std::clamp(end, 0.0, double(window_ == 0 ? keys : std::min(keys, window_)));
}

int64_t FlashCounter::longest_keys(const FlashSchedule& schedule) const {
  const int64_t span =
      window_ == 0 ? 0 : std::min<int64_t>(schedule.tile_rows() / group, queries - 1);
  return std::min(int64_t(keys_seen(double(queries - 1))) + span, keys);
}

int64_t FlashCounter::workgroups(const FlashSchedule& schedule) const {
  const int64_t tiles = divide_up(queries * group, schedule.tile_rows());
  return matrices * divide_up(tiles, schedule.folds ? 2 : 1) *
         divide_up(std::max<int64_t>(value_size, 1), schedule.values);
}

/// What one trip over a tile of keys holds.
struct FlashCounter::Trip {
  static constexpr double kLanes = 32;

  Trip(const FlashCounter& counter, const FlashSchedule& flash, const KernelCounts& counts)
      : schedule(flash),
        tiles(flash.for_tiles()),
        k(flash.decoded ? counter.products_ : counter.k_),
        v(flash.decoded ? counter.products_ : counter.v_),
        splits(flash.kind == FlashSchedule::Kind::matrix_split),
        is_copied(counter.copies(flash) && flash.stages > 1),
        is_decoded(is_copied && !(k.is_plain && v.is_plain)),
        type(flash.uses_matrix_units() ? counter.type_ : f32),
        held(type),
        depth(flash.padded(counter.head)),
        values(flash.shares_tiles(counter.call_) ? 0 : flash.values),
        scores(double(flash.tile_rows() * flash.keys) / counts.subgroups / kLanes),
        outputs(double(flash.tile_rows() * flash.values) / counts.subgroups / kLanes) {
    // Plain values lie in their stages as they are stored.
    const bool has_f32 = (k.is_plain && k.type == f32) || (v.is_plain && v.type == f32);
    if (splits || (is_copied && !counts.on_warpgroups && has_f32)) held = f32;
  }

  double tile_bytes() const {
    return tiles.bytes_of(held, {schedule.keys, depth}) +
           (values == 0 ? 0 : tiles.bytes_of(held, {schedule.keys, values}));
  }
  double query_bytes() const {
    if (schedule.hold || schedule.stages == 0) return 0;
    return tiles.bytes_of(type, {schedule.tile_rows(), depth});
  }

  const FlashSchedule& schedule;
  TileSchedule tiles;
  const OperandFacts &k, &v;
  bool splits, is_copied, is_decoded;
  Scalar type, held;  ///< Of the products, and of the stages.
  uint32_t depth;
  uint32_t values;         ///< The columns that are loaded beside the keys.
  double scores, outputs;  ///< Of a lane.
};

void FlashCounter::count_loads(const Trip& trip, KernelCounts& counts) const {
  const FlashSchedule& schedule = trip.schedule;
  const double key_bytes = double(head) * trip.k.bytes;
  counts.loaded_bytes = schedule.keys * (key_bytes + trip.values * trip.v.bytes);
  counts.load_width = trip.is_copied ? std::gcd(uint32_t(key_bytes), 16U) : trip.k.load_width;
  if (trip.is_copied) counts.trips_ahead = schedule.stages - 1;
  if (!schedule.producer) counts.barriers = trip.is_copied ? 1 : 2;
  if (trip.is_decoded) counts.barriers += 2;

  double bytes = trip.query_bytes() +
                 (trip.is_decoded ? trip.tile_bytes() + schedule.stages * counts.loaded_bytes
                                  : schedule.stages * trip.tile_bytes());
  if (schedule.warps_across > 1) {
    counts.barriers += 6;
    bytes += trip.tiles.bytes_of(trip.type, {schedule.tile_rows(), schedule.keys}) +
             schedule.tile_rows() * (schedule.warps_across + 8) * 4;
  }
  if (counts.on_warpgroups) {
    bytes += 2048;
  } else if (!schedule.uses_matrix_units()) {
    bytes += 4.0 * trip.tiles.threads();
  } else if (target_.api == Api::vulkan) {
    bytes += counts.subgroups * scratch_bytes(target_.matrix_shapes[0]);
  }
  counts.shared_bytes = uint32_t(bytes);
}

void FlashCounter::count_instructions(const Trip& trip, KernelCounts& counts) const {
  const FlashSchedule& schedule = trip.schedule;
  const double subgroups = counts.subgroups;
  const double staged = double(schedule.keys) * (trip.depth + schedule.values);
  const double taken = staged / schedule.warps_across / (counts.on_warpgroups ? 4 : 1);
  const double read =
      taken * size_of(trip.held) + trip.query_bytes() * schedule.warps_across / subgroups;
  counts.shared_traffic =
      read + (trip.tile_bytes() + (trip.is_decoded ? 2 * counts.loaded_bytes : 0)) / subgroups;
  double filling = trip.k.is_plain ? 1 : 4;
  if (trip.is_copied && !trip.is_decoded) filling = schedule.producer ? 0 : 0.5;
  counts.instructions = 80 + trip.scores * (scores_briefly_ ? 7 : 14) + trip.outputs +
                        staged * filling / subgroups / Trip::kLanes +
                        (counts.on_warpgroups ? 0 : read / 512) +
                        (trip.splits ? 6 * taken / Trip::kLanes : 0);
  const double products = trip.scores * trip.depth + trip.outputs * schedule.keys;
  if (schedule.uses_matrix_units()) {
    counts.dependent_instructions = counts.instructions;
    counts.matrix_flops = 2 * products * Trip::kLanes * (trip.splits ? 6 : 1);
    if (!counts.on_warpgroups) counts.instructions += counts.matrix_flops / 4096;
  } else {
    counts.multiply_adds = products;
    counts.instructions += products + trip.scores * schedule.across;
  }
  counts.tile_instructions =
      300 + 6 * trip.outputs + schedule.tile_rows() * trip.depth / subgroups / Trip::kLanes;
}

uint32_t FlashCounter::registers(const Trip& trip, const KernelCounts& counts) const {
  const FlashSchedule& schedule = trip.schedule;
  const bool matrix = schedule.uses_matrix_units();
  double operands = trip.scores * (scores_briefly_ ? 1.25 : 2);
  if (schedule.hold)
    operands +=
        schedule.rows * trip.depth * size_of(trip.type) / 4.0 / (schedule.down * schedule.across);
  double all = 48 + trip.outputs + operands;
  // RDNA holds each operand of a cooperative matrix twice, and the scores in two forms. Scaling
  // such a matrix copies a part of it.
  if (matrix && target_.api == Api::vulkan) all += 1.5 * operands + trip.outputs / 2;
  if (matrix && !trip.is_copied) all += counts.loaded_bytes / trip.tiles.consumers() / 4;
  // Warps that share the keys each take all the weights back from workgroup memory.
  if (schedule.warps_across > 1 && !counts.on_warpgroups)
    all += schedule.rows * schedule.keys / 2.0 / Trip::kLanes;
  if (trip.is_decoded || trip.splits) all += 40;
  if (is_paged(call_) && !schedule.producer) all += 8;
  return uint32_t(all);
}

KernelCounts FlashCounter::of(const FlashSchedule& schedule) const {
  const TileSchedule tiles = schedule.for_tiles();
  KernelCounts counts{.workgroups = workgroups(schedule) * schedule.splits,
                      .tiles = schedule.folds ? 2 : 1,
                      .invocations = tiles.threads(),
                      .subgroups = uint32_t(divide_up(tiles.consumers(), 32)),
                      .on_warpgroups = tiles.uses_warpgroups()};
  const Trip trip(*this, schedule, counts);
  count_loads(trip, counts);
  count_instructions(trip, counts);
  counts.registers = registers(trip, counts);

  const auto trips_for = [&](double seen) {
    return std::ceil(std::ceil(seen / schedule.keys) / schedule.splits);
  };
  const double span = std::min(double(schedule.tile_rows()) / double(group), double(queries));
  const double first = trips_for(keys_seen(span - 1));
  const double last = trips_for(double(longest_keys(schedule)));
  counts.trips = int64_t(schedule.folds ? first + last : last);
  if (!schedule.folds) counts.mean_trips = (first + last) / 2;

  const auto all_rows = double(matrices * queries * group);
  const double mean = (keys_seen(0) + keys_seen(double(queries - 1))) / 2;
  const double each = call_.input("q").element == f32 ? 4 : 2;
  counts.memory_bytes = counts.least_bytes =
      double(matrices) * double(longest_keys(schedule)) *
          (double(head) * k_.bytes + (call_.has("v") ? double(value_size) * v_.bytes : 0)) +
      all_rows * double(head + value_size) * each;
  counts.least_matrix_flops = 2 * all_rows * mean * double(head + value_size);
  if (schedule.splits > 1) {
    counts.partial_bytes = 4 * all_rows * schedule.splits * double(value_size + 2);
    counts.other_bytes = 2 * counts.partial_bytes;
    ++counts.other_kernels;
  }
  if (schedule.decoded) {
    counts.other_bytes += decoded_bytes() * (1 + k_.bytes / products_.bytes);
    counts.memory_bytes += decoded_bytes() * (1 - k_.bytes / products_.bytes);
    ++counts.other_kernels;
  }
  if (schedule.skips) ++counts.other_kernels;
  return counts;
}

}  // namespace heddle::ops

heddle::Workload heddle::flash_workload(const OpCall& call, const Target& target,
                                        const Schedule& schedule) {
  // The sizes are the call's own, whichever its schedule was chosen for.
  OpCall own = call;
  own.attributes.set("batch_invariant", "false");
  return CostModel(target).workload(ops::as_compiled(
      ops::FlashCounter(own, target).of(ops::FlashSchedule::from(schedule, call))));
}
