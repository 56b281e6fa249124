#include "loops/flash_schedule.hpp"

#include "heddle/ir/matrix_units.hpp"
#include "heddle/ir/profile.hpp"
#include "heddle/ops/attention.hpp"
#include "loops/flash_sequence.hpp"
#include "loops/limits.hpp"
#include "reject.hpp"

namespace heddle::ops {
namespace {

constexpr int64_t kLargestHeldHead = 128;
constexpr int64_t kLargestStagedHead = 1024;

class FlashRule {
 public:
  FlashRule(const OpCall& call, const Target& target)
      : target_(target),
        type_(product_type(call)),
        copies_(target.async_copies && can_copy(call.input("k")) && can_copy(call.input("v"))),
        head_(call.input("q").dim(-1)),
        value_size_(call.input("v").dim(3).is_named() ? 64 : call.input("v").dim(3).size),
        window_(call.attributes.integer("window")),
        scores_briefly_(!call.has("mask") && call.attributes.real("softcap") == 0) {
    // These sizes put a row's keys in the same order whatever the batch is.
    if (call.attributes.flag("batch_invariant")) return;
    const Shape& q = call.input("q").shape;
    const Shape& k = call.input("k").shape;
    int64_t batch = q[0].size;
    int64_t queries = q[2].size;
    int64_t kv_heads = k[1].size;
    keys_ = k[2].size;
    if (is_paged(call)) {
      // Only the device knows the lengths, so plan for equal ones that fill the table.
      const Shape& table = call.input("page_table").shape;
      batch = std::max<int64_t>(std::min(table[0].size, q[0].size), 1);
      queries = divide_up(q[0].size, batch);
      kv_heads = k[2].size;
      keys_ = table[1].size * k[1].size;
      // Most are far shorter, and a CPU gains nothing from more workgroups than it has cores.
      if (target.cpu_class) waves_ = 1;
    }
    rows_ = std::max<int64_t>(queries * divide_up(q[1].size, std::max<int64_t>(kv_heads, 1)), 1);
    matrices_ = std::max<int64_t>(batch * kv_heads, 1);
  }

  /// Whether keys and values reach their tiles without passing through registers.
  bool copies() const { return copies_; }
  bool is_decoding() const { return rows_ < profile_of(target_).lanes && rows_ <= 16; }

  /// Each lane owns rows, and all lanes read the same keys and values: the cheap loads of a CPU.
  FlashSchedule lanes_on_rows() const {
    const uint32_t lanes = profile_of(target_).lanes;
    const bool hold = !head_.is_named() && head_.size <= kLargestHeldHead;
    const bool small = hold && head_.size <= 64 && value_size_ <= 64 && rows_ > lanes;
    return split({small ? 2 * lanes : lanes, 1, 8, values(8, 128), lanes, 1, 0, hold});
  }

  /// Too few rows to go round, so lanes take keys for the scores and columns for the output.
  FlashSchedule lanes_on_keys() const {
    const uint32_t lanes = profile_of(target_).lanes;
    const uint32_t rows = covering(rows_, 1, 4);
    const uint32_t columns = values(2 * lanes, 16 * lanes);
    if (target_.cpu_class) return split({rows, 1, 2 * lanes, columns, 1, lanes});
    // Each weight is shuffled to the lanes across, so the fewer of those the better.
    const uint32_t down = std::min(rows, lanes);
    return split(
        staged_if_it_fits({rows, 1, std::max(lanes / down, 16U), columns, down, lanes / down}));
  }

  /// The usual shape on a GPU: four warps share tiles of keys and values.
  FlashSchedule tiles() const {
    for (const uint32_t rows : {16, 8, 4}) {
      for (const uint32_t keys : {32, 16}) {
        const FlashSchedule schedule = staged_if_it_fits({rows, 4, keys, values(8, 128), 4, 8});
        if (schedule.stages != 0 && (rows == 4 || 2 * rows < rows_) &&
            rows * schedule.values <= 1024)
          return split(schedule);
      }
    }
    return split({4, 4, 16, values(8, 128), 4, 8});
  }

  /// Each warp has 16 rows. With one warp, as in decoding, a workgroup is a single subgroup.
  std::optional<FlashSchedule> on_matrix_units() const {
    const MatrixShape* shape = type_ == f32 ? nullptr : target_.matrix_shape(type_, type_);
    if (shape == nullptr || std::max({shape->m, shape->n, shape->k}) > 16 || !can_stage())
      return std::nullopt;
    const std::optional<Spread> layout = matrix_spread(*shape, target_);
    if (!layout) return std::nullopt;
    const bool is_cuda = target_.api == Api::cuda;
    const uint32_t warps = covering(divide_up(rows_, 16), 1, is_cuda ? 8 : 4);
    // Without asynchronous copies the next keys wait in registers, and RDNA 3 holds each operand of
    // a cooperative matrix twice. A software driver takes seconds to compile many instructions.
    const bool is_wide = std::max(head_.size, value_size_) > 64;
    const bool hold = is_cuda ? head_.size <= kLargestHeldHead : !is_wide;
    for (uint32_t keys = most_keys(warps, is_wide); keys >= 16; keys /= 2) {
      const FlashSchedule schedule{16,
                                   warps,
                                   keys,
                                   values(16, target_.cpu_class ? 32 : 128),
                                   layout->down,
                                   layout->across,
                                   copies_ ? 2U : 1U,
                                   hold,
                                   1,
                                   true,
                                   is_cuda};
      if (schedule.threads() <= target_.max_invocations &&
          tile_bytes(schedule) + (is_cuda ? 0 : warps * scratch_bytes(*shape)) <=
              target_.max_workgroup_bytes)
        return split(schedule);
    }
    return std::nullopt;
  }

  /// Each warp has 64 rows, and reads its queries from their tile as it does the keys.
  std::optional<FlashSchedule> on_warpgroups() const {
    if (!target_.warpgroup_products || type_ == f32 || !can_stage()) return std::nullopt;
    const uint32_t warps = covering(divide_up(rows_, kWarpgroupRows), 1, 2);
    for (uint32_t keys = most_keys(4 * warps, true); keys >= 16; keys /= 2) {
      const FlashSchedule schedule{.rows = kWarpgroupRows,
                                   .warps = warps,
                                   .keys = keys,
                                   .values = values(16, 128),
                                   .down = kWarpgroupSpread.down,
                                   .across = kWarpgroupSpread.across,
                                   .stages = copies_ ? 2U : 1U,
                                   .hold = false,
                                   .splits = 1,
                                   .matrix = true,
                                   .swizzle = true,
                                   .warpgroups = true};
      if (tile_bytes(schedule) <= target_.max_workgroup_bytes) return split(schedule);
    }
    return std::nullopt;
  }

 private:
  uint32_t most_keys(uint32_t warps, bool is_wide) const {
    if (target_.api != Api::cuda) return is_wide || warps == 1 || target_.cpu_class ? 16 : 32;
    // Registers already keep so large a workgroup alone on its unit, and each tile of keys costs a
    // rescaling of the output. But a short sequence would lose more in its last tile.
    const int64_t seen = window_ == 0 ? keys_ : std::min(keys_, window_);
    if (copies_ && warps == 8 && head_.size >= 96 && head_.size <= kLargestHeldHead &&
        scores_briefly_ && seen >= 1024)
      return 128;
    return std::min((copies_ ? 32 : 16) * warps, 64U);
  }

  bool can_copy(const TensorType& cache) const {
    return cache.element == type_ && !cache.dim(3).is_named() && cache.dim(3).size % 2 == 0;
  }
  bool can_stage() const {
    return !head_.is_named() && head_.size > 0 && head_.size <= kLargestStagedHead;
  }

  uint64_t tile_bytes(const FlashSchedule& schedule) const {
    const Scalar type = schedule.matrix ? type_ : f32;
    const auto [q, k, v] = schedule.stagings(head_.size);
    return q.bytes(type) + k.bytes(type) + v.bytes(type);
  }

  /// The head's values in the fewest equal pieces of at most `most`, each a multiple of `unit`.
  uint32_t values(uint32_t unit, uint32_t most) const {
    const int64_t size = std::max<int64_t>(value_size_, 1);
    return uint32_t(divide_up(divide_up(size, divide_up(size, most)), unit) * unit);
  }

  FlashSchedule staged_if_it_fits(FlashSchedule schedule) const {
    schedule.stages = 1;
    // Emulated shuffles take a word for each invocation.
    if (!can_stage() ||
        tile_bytes(schedule) + uint64_t{4} * schedule.threads() > target_.max_workgroup_bytes)
      schedule.stages = 0;
    return schedule;
  }

  FlashSchedule split(FlashSchedule schedule) const {
    // Fewer would make a split's partial results cost more than its keys.
    const int64_t fewest_keys = std::max(128U, 4 * schedule.rows * schedule.warps);
    const double groups =
        double(matrices_) * double(divide_up(rows_, int64_t{schedule.rows} * schedule.warps));
    const auto wanted = int64_t(std::ceil(waves_ * target_.compute_units / groups));
    // With many rows the partial results are most of the memory, so each row keeps to 200 floats.
    const int64_t most = rows_ < 2048 ? 64 : std::max<int64_t>(200 / (value_size_ + 2), 1);
    schedule.splits = uint32_t(std::clamp<int64_t>(std::min(wanted, keys_ / fewest_keys), 1, most));
    return schedule;
  }

  const Target& target_;
  Scalar type_;
  bool copies_;
  Dim head_;
  int64_t value_size_, window_;
  bool scores_briefly_;
  int64_t rows_ = 64, matrices_ = 1, keys_ = 0;
  uint32_t waves_ = 4;  ///< Keys are split until each compute unit has so many workgroups.
};

/// Refuses what legalisation would have to multiply in registers.
void check_warpgroups(const FlashSchedule& flash, const OpCall& call) {
  if (product_type(call) == f32) reject("warpgroups multiply f16 or bf16, not f32");
  if (flash.rows < kWarpgroupRows) reject("rows must be at least {}", kWarpgroupRows);
  if (flash.keys % flash.depth() != 0 || flash.values % flash.depth() != 0 ||
      flash.values > kWarpgroupCols)
    reject("keys and values must be multiples of {}, up to {}", flash.depth(), kWarpgroupCols);
  // The weights of the second product take half the registers of the first one's result.
  limit_accumulators(
      flash.rows * std::max(flash.keys, flash.keys / 2 + flash.values) / flash.down / flash.across,
      flash.threads());
}

}  // namespace

FlashSchedule FlashSchedule::from(const Schedule& schedule, const OpCall& call) {
  const bool warpgroups = schedule.kind == "warpgroup";
  const FlashSchedule flash{
      power_of_two(schedule, "rows", 128),
      power_of_two(schedule, "teams", 32),
      power_of_two(schedule, "keys", 256),
      setting(schedule, "values", 1, 1024),
      warpgroups ? kWarpgroupSpread.down : power_of_two(schedule, "down", 128),
      warpgroups ? kWarpgroupSpread.across : power_of_two(schedule, "across", 128),
      setting(schedule, "stages", warpgroups ? 1 : 0, 8),
      setting(schedule, "hold", 0, 1) != 0,
      setting(schedule, "splits", 1, 256),
      warpgroups || schedule.kind == "matrix",
      warpgroups || (schedule.kind == "matrix" && setting(schedule, "swizzle", 0, 1) != 0),
      warpgroups};
  if (warpgroups) check_warpgroups(flash, call);
  if (flash.rows < flash.down || flash.keys < flash.across || flash.values % flash.across != 0)
    reject("down must divide rows, and across must divide keys and values");
  const Dim& head = call.input("q").dim(-1);
  if ((flash.hold || flash.stages != 0) && (head.is_named() || head.size > kLargestStagedHead))
    reject("hold and stages need a constant head size of at most {}", kLargestStagedHead);
  limit_unrolling(uint64_t{flash.rows} * flash.keys *
                  (flash.values + (flash.hold ? head.size : 0)) / flash.down / flash.across);
  return flash;
}

Schedule FlashSchedule::to_schedule() const {
  Schedule schedule{warpgroups ? "warpgroup"
                    : matrix   ? "matrix"
                               : "flash",
                    {{"rows", rows},
                     {"teams", warps},
                     {"keys", keys},
                     {"values", values},
                     {"down", down},
                     {"across", across},
                     {"stages", stages},
                     {"hold", hold ? 1 : 0},
                     {"splits", splits}}};
  if (warpgroups) {
    std::erase_if(schedule.settings, [](const auto& setting) {
      return setting.first == "down" || setting.first == "across";
    });
  } else if (matrix) {
    schedule.settings.emplace_back("swizzle", swizzle ? 1 : 0);
  }
  return schedule;
}

FlashSchedule::Stagings FlashSchedule::stagings(int64_t head) const {
  const uint32_t cols = stages != 0 || hold ? uint32_t(divide_up(head, depth())) * depth() : 0;
  const uint32_t count = cols == 0 ? 0 : stages;
  Stagings all{{rows * warps, cols, hold ? 0 : std::min(count, 1U), swizzle},
               {keys, cols, count, swizzle},
               {keys, values, count, swizzle}};
  for (TileLoader::Staging* tile : {&all.q, &all.k, &all.v})
    tile->piece = warpgroups ? tile->cols : 0;
  return all;
}

}  // namespace heddle::ops

namespace heddle {

std::vector<Schedule> flash_schedules(const OpCall& call, const Target& target) {
  using namespace ops;
  const FlashRule rule(call, target);
  const std::optional<FlashSchedule> matrix = rule.on_matrix_units();
  FlashSchedule best = rule.is_decoding() ? rule.lanes_on_keys()
                       : target.cpu_class ? rule.lanes_on_rows()
                                          : rule.tiles();
  // Decoding is bound by memory, and a lone subgroup keeps that busy only by asynchronous copies.
  if (matrix && !target.cpu_class && (rule.copies() || !rule.is_decoding()) &&
      suits_product_type(call))
    best = *matrix;
  FlashSchedule resplit = best;
  resplit.splits = best.splits == 1 ? 3 : 1;
  std::vector<Schedule> all = {best.to_schedule(), rule.lanes_on_rows().to_schedule(),
                               rule.lanes_on_keys().to_schedule(), rule.tiles().to_schedule(),
                               resplit.to_schedule()};
  if (matrix) all.push_back(matrix->to_schedule());
  // It has not run on a card, so it is never first: only a tuner, which checks it, may choose it.
  if (const std::optional<FlashSchedule> warpgroups = rule.on_warpgroups())
    all.push_back(warpgroups->to_schedule());
  return all;
}

}  // namespace heddle
