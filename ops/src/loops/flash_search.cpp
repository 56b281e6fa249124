// Chooses flash attention's schedule: of those that fit, the one of least estimated time.
#include "heddle/ir/profile.hpp"
#include "heddle/ops/attention.hpp"
#include "loops/flash_counts.hpp"
#include "loops/ranking.hpp"

namespace heddle {
namespace {

using namespace ops;
using FlashKind = FlashSchedule::Kind;

class FlashSearch {
 public:
  FlashSearch(const OpCall& call, const Target& target)
      : call_(call),
        target_(target),
        sizes_(call, target),
        model_(target),
        lanes_(profile_of(target).lanes),
        rows_(sizes_.queries * sizes_.group),
        is_invariant_(call.attributes.flag("batch_invariant")) {}

  bool is_decoding() const { return rows_ < lanes_ && rows_ <= 16; }

  /// Each lane owns rows, and all lanes read the same keys and values: the cheap loads of a CPU.
  FlashSchedule lanes_on_rows() const {
    const bool hold = can_stage() && sizes_.head <= 128;
    const bool small = hold && sizes_.head <= 64 && sizes_.value_size <= 64 && rows_ > lanes_;
    return {
        FlashKind::flash, small ? 2 * lanes_ : lanes_, 1, 8, values(8, 128), lanes_, 1, 0, hold};
  }

  /// Too few rows to go round, so lanes take keys for the scores and columns for the output.
  FlashSchedule lanes_on_keys() const {
    const uint32_t rows = covering(rows_, 1, 4);
    const uint32_t columns = values(2 * lanes_, 16 * lanes_);
    if (target_.cpu_class) return {FlashKind::flash, rows, 1, 2 * lanes_, columns, 1, lanes_};
    // Each weight is shuffled to the lanes across, so the fewer of those the better.
    const uint32_t down = std::min(rows, lanes_);
    return staged_if_it_fits(
        {FlashKind::flash, rows, 1, std::max(lanes_ / down, 16U), columns, down, lanes_ / down});
  }

  /// The usual shape on a GPU: four warps share tiles of keys and values.
  FlashSchedule register_tiles() const {
    for (const uint32_t rows : {16, 8, 4}) {
      for (const uint32_t keys : {32, 16}) {
        const FlashSchedule schedule =
            staged_if_it_fits({FlashKind::flash, rows, 4, keys, values(8, 128), 4, 8});
        if (schedule.stages != 0 && (rows == 4 || 2 * rows < rows_) &&
            rows * schedule.values <= 1024)
          return schedule;
      }
    }
    return {FlashKind::flash, 4, 4, 16, values(8, 128), 4, 8};
  }

  /// A CPU gains nothing from more workgroups than it takes to occupy its cores. Most paged
  /// sequences are far shorter than their tables.
  FlashSchedule for_cores(FlashSchedule schedule) const {
    const int64_t wanted = divide_up(int64_t{is_paged(call_) ? 1 : 4} * target_.compute_units,
                                     sizes_.matrices * divide_up(rows_, schedule.tile_rows()));
    schedule.splits = uint32_t(std::min<int64_t>({wanted, most_splits(schedule), 64}));
    schedule.skips = should_skip(schedule);
    return schedule;
  }

  void offer_matrix_units(Ranking& ranking) const {
    const Scalar type = product_type(call_);
    const MatrixShape* shape =
        target_.matrix_shape(type == f32 ? bf16 : type, type == f32 ? bf16 : type);
    if (shape == nullptr || std::max({shape->m, shape->n, shape->k}) > 16 || !can_stage()) return;
    const std::optional<Spread> lanes = matrix_spread(*shape, target_);
    if (!lanes) return;
    FlashSchedule schedule{.kind = type == f32 ? FlashKind::matrix_split : FlashKind::matrix,
                           .rows = 16,
                           .warps = covering(divide_up(rows_, 16), 1, 4),
                           .keys = 16,
                           .values = values(16, 32),
                           .down = lanes->down,
                           .across = lanes->across,
                           .stages = 1,
                           .swizzle = target_.api == Api::cuda};
    // A software driver takes seconds to compile many instructions.
    if (target_.cpu_class) return offer(schedule, ranking);
    offer_shapes(schedule, ranking);
    schedule.rows = 32;
    if (rows_ >= 128) offer_shapes(schedule, ranking);
    if (!target_.warpgroup_products || type == f32) return;
    schedule.kind = FlashKind::warpgroup;
    schedule.rows = kWarpgroupRows;
    schedule.down = kWarpgroupSpread.down;
    schedule.producer = target_.tensor_copies;
    offer_shapes(schedule, ranking);
  }

  /// With and without folding, and with splits that make whole waves.
  void offer(FlashSchedule schedule, Ranking& ranking) const {
    schedule.skips = should_skip(schedule);
    for (const bool folds : {false, true}) {
      schedule.folds = folds;
      if (folds && (!sizes_.is_causal || rows_ <= schedule.tile_rows() || is_invariant_)) return;
      uint32_t last = 0;
      for (const int64_t each : {0, 1, 2, 3, 4, 6, 8, 12, 16}) {
        schedule.splits = uint32_t(std::clamp<int64_t>(
            each * target_.compute_units / sizes_.workgroups(schedule), 1, most_splits(schedule)));
        if (schedule.splits == std::exchange(last, schedule.splits)) continue;
        KernelCounts counts = sizes_.of(schedule);
        const bool fits = fit_registers(counts, schedule.producer);
        if (schedule.kind == FlashKind::flash) counts = as_compiled(counts);
        if ((!fits && schedule.uses_matrix_units()) || model_.resident(counts) == 0) return;
        ranking.offer(schedule.kind_name(), model_.seconds(counts),
                      [&] { return schedule.to_schedule(); });
      }
    }
  }

 private:
  void offer_shapes(FlashSchedule schedule, Ranking& ranking) const {
    const uint32_t most = schedule.kind == FlashKind::warpgroup ? 2 : 8;
    for (uint32_t warps = 1; warps <= most && (warps == 1 || warps / 2 * schedule.rows < rows_);
         warps *= 2) {
      schedule.warps = warps;
      for (uint32_t across = 1; across * warps <= most && across <= 4; across *= 2) {
        schedule.warps_across = across;
        // All the values in one pass if they fit, and otherwise in pieces.
        for (const uint32_t widest : {256, 128}) {
          schedule.values = values(16 * across, widest * across);
          schedule.decoded = false;
          offer_stages(schedule, ranking);
          schedule.decoded = true;
          if (may_decode_first()) offer_stages(schedule, ranking);
          if (schedule.values <= 128 * across) break;
        }
      }
    }
  }

  void offer_stages(FlashSchedule schedule, Ranking& ranking) const {
    const bool has_stages = sizes_.copies(schedule) || schedule.producer;
    const uint32_t fewest =
        (schedule.kind == FlashKind::warpgroup ? 16 : target_.matrix_shapes[0].n) *
        schedule.warps_across;
    for (schedule.keys = std::max(fewest, 16U); schedule.keys <= 128; schedule.keys *= 2) {
      for (const uint32_t stages : {2, 3, 4}) {
        schedule.stages = has_stages ? stages : 1;
        for (const bool hold : {true, false}) {
          schedule.hold = hold;
          // A warpgroup reads its queries from their tile, as it does the keys.
          if (!hold || schedule.kind == FlashKind::matrix) offer(schedule, ranking);
        }
        if (!has_stages) break;
      }
    }
  }

  /// It takes scratch memory, so it is only for queries enough to repay it, and not for any size.
  bool may_decode_first() const {
    constexpr double kMostBytes = 256 << 20;
    const double bytes = sizes_.decoded_bytes();
    return rows_ > 128 && !is_invariant_ && product_type(call_) != f32 && bytes != 0 &&
           bytes <= kMostBytes && call_.has("v") && !call_.input("v").dim(3).is_named() &&
           sizes_.head % 2 == 0 && sizes_.value_size % 2 == 0;
  }

  bool can_stage() const {
    const Dim& head = call_.input("q").dim(-1);
    return !head.is_named() && head.size > 0 && head.size <= kLargestStagedHead;
  }

  /// The head's values in the fewest equal pieces of at most `most`, each a multiple of `unit`.
  uint32_t values(uint32_t unit, uint32_t most) const {
    const int64_t size = std::max<int64_t>(sizes_.value_size, 1);
    return uint32_t(divide_up(divide_up(size, divide_up(size, most)), unit) * unit);
  }

  FlashSchedule staged_if_it_fits(FlashSchedule schedule) const {
    schedule.stages = 1;
    if (!can_stage() || sizes_.of(schedule).shared_bytes > target_.max_workgroup_bytes)
      schedule.stages = 0;
    return schedule;
  }

  int64_t most_splits(const FlashSchedule& schedule) const {
    if (is_invariant_) return 1;
    // Fewer would make a split's partial results cost more than its keys.
    const int64_t fewest_keys = std::max(128U, 4 * schedule.tile_rows());
    // With many rows the partial results are most of the memory, so each row keeps to 200 floats.
    const int64_t most = rows_ < 4096 ? 256 : 200 / (sizes_.value_size + 2);
    return std::max<int64_t>(std::min(sizes_.longest_keys(schedule) / fewest_keys, most), 1);
  }

  /// What a mask hides is not known, so its survey has to cost little beside the rest.
  bool should_skip(const FlashSchedule& schedule) const {
    constexpr double kFewestScores = 1 << 18;
    return may_skip(call_) && !is_invariant_ && sizes_.keys >= 4 * int64_t{schedule.keys} &&
           double(sizes_.matrices) * double(std::max<int64_t>(rows_, 16)) * double(sizes_.keys) >=
               kFewestScores;
  }

  const OpCall& call_;
  const Target& target_;
  FlashCounter sizes_;
  CostModel model_;
  uint32_t lanes_;
  int64_t rows_;
  bool is_invariant_;
};

}  // namespace

std::vector<Schedule> flash_schedules(const OpCall& call, const Target& target) {
  const FlashSearch search(call, target);
  const std::array plain = {search.lanes_on_rows(), search.lanes_on_keys(),
                            search.register_tiles()};
  Ranking ranking;
  search.offer(plain[search.is_decoding() ? 1 : 2], ranking);
  search.offer_matrix_units(ranking);
  if (!suits_product_type(call)) {
    ranking.distrust("matrix");
    ranking.distrust("warpgroup");
  }
  std::vector<Schedule> all = ranking.best_of_each_kind();
  FlashSchedule other = search.for_cores(plain[search.is_decoding() ? 1 : 0]);
  if (target.cpu_class) all.insert(all.begin(), other.to_schedule());
  for (const FlashSchedule& schedule : plain)
    all.push_back(search.for_cores(schedule).to_schedule());
  // The ways that the best one does not take, for a tuner to start from.
  other.splits = other.splits == 1 ? 3 : 1;
  other.folds = true;
  other.skips = may_skip(call) && !other.skips;
  all.push_back(other.to_schedule());
  return all;
}

}  // namespace heddle
