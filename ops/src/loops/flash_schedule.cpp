#include "loops/flash_schedule.hpp"

#include <fmt/ranges.h>

#include <numeric>

#include "heddle/ops/attention.hpp"
#include "loops/limits.hpp"

namespace heddle::ops {
namespace {

constexpr std::array<std::string_view, 4> kFlashKinds = {"flash", "matrix", "matrix_split",
                                                         "warpgroup"};

/// Refuses what legalisation would have to multiply in registers.
void check_warpgroups(const FlashSchedule& flash, const OpCall& call) {
  const uint32_t unit = 16 * flash.warps_across;
  if (product_type(call) == f32) reject("warpgroups multiply f16 or bf16, not f32");
  if (flash.rows < kWarpgroupRows) reject("rows must be at least {}", kWarpgroupRows);
  if (flash.keys % unit != 0 || flash.values % unit != 0 ||
      flash.values > kWarpgroupCols * flash.warps_across)
    reject("keys and values must be multiples of {}, up to {}", unit,
           kWarpgroupCols * flash.warps_across);
  // The weights of the second product take half the registers of the first one's result.
  const uint32_t consumers = flash.for_tiles().consumers();
  limit_accumulators(
      flash.tile_rows() * std::max(flash.keys, flash.keys / 2 + flash.values) / consumers,
      consumers);
}

}  // namespace

FlashSchedule FlashSchedule::from(const Schedule& given, const OpCall& call) {
  const Schedule schedule = with_defaults(
      given, {{"teams_across", 1}, {"folds", 0}, {"skips", 0}, {"decoded", 0}, {"producer", 0}});
  const auto* const kind = std::ranges::find(kFlashKinds, schedule.kind);
  if (kind == kFlashKinds.end())
    reject("attention's schedule is of the kind {}, not '{}'",
           fmt::to_string(fmt::join(kFlashKinds, ", ")), schedule.kind);
  const bool warpgroups = schedule.kind == "warpgroup";
  FlashSchedule flash{Kind(kind - kFlashKinds.begin()),
                      power_of_two(schedule, "rows", 128),
                      power_of_two(schedule, "teams", 32),
                      power_of_two(schedule, "keys", 256),
                      setting(schedule, "values", 2, 1024),
                      warpgroups ? kWarpgroupSpread.down : power_of_two(schedule, "down", 128),
                      warpgroups ? kWarpgroupSpread.across : power_of_two(schedule, "across", 128),
                      setting(schedule, "stages", warpgroups ? 1 : 0, 8),
                      flag(schedule, "hold"),
                      setting(schedule, "splits", 1, 256),
                      power_of_two(schedule, "teams_across", 8),
                      flag(schedule, "folds"),
                      may_skip(call) && flag(schedule, "skips")};
  flash.swizzle = warpgroups || (flash.uses_matrix_units() && flag(schedule, "swizzle"));
  flash.decoded = flash.uses_matrix_units() && call.has("v") && flag(schedule, "decoded");
  flash.producer = warpgroups && flag(schedule, "producer");
  // Only as many warps lie across as can each have whole instructions.
  while (flash.uses_matrix_units() && flash.warps_across > 1 &&
         std::gcd(flash.keys, flash.values) % (2 * flash.across * flash.warps_across) != 0)
    flash.warps_across /= 2;
  if (warpgroups) check_warpgroups(flash, call);
  const uint32_t across = flash.across * flash.warps_across;
  if (flash.rows < flash.down || flash.keys < std::max(across, 2U) || flash.values % across != 0)
    reject("down must divide rows, and across times teams_across must divide keys and values");
  const Dim& head = call.input("q").dim(-1);
  if ((flash.hold || flash.stages != 0) && (head.is_named() || head.size > kLargestStagedHead))
    reject("hold and stages need a constant head size of at most {}", kLargestStagedHead);
  limit_unrolling(uint64_t{flash.rows} * flash.keys *
                  (flash.values + (flash.hold ? head.size : 0)) / flash.down / across);
  return flash;
}

bool FlashSchedule::shares_tiles(const OpCall& call) const {
  return !call.has("v") && stages != 0 && values >= value_type(call).dim(3).size &&
         values <= padded(call.input("k").dim(3).size);
}

std::string_view FlashSchedule::kind_name() const { return kFlashKinds[size_t(kind)]; }

Schedule FlashSchedule::to_schedule() const {
  Schedule schedule{std::string(kind_name()),
                    {{"rows", rows}, {"teams", warps}, {"keys", keys}, {"values", values}}};
  const auto add = [&](bool has, const char* name, auto value) {
    if (has) schedule.settings.emplace_back(name, uint32_t(value));
  };
  const bool is_free = kind != Kind::warpgroup;
  add(is_free, "down", down);
  add(is_free, "across", across);
  add(true, "stages", stages);
  add(true, "hold", hold);
  add(true, "splits", splits);
  add(true, "teams_across", warps_across);
  add(true, "folds", folds);
  add(true, "skips", skips);
  add(uses_matrix_units(), "decoded", decoded);
  add(is_free && uses_matrix_units(), "swizzle", swizzle);
  add(!is_free, "producer", producer);
  return schedule;
}

TileSchedule FlashSchedule::for_tiles() const {
  using enum TileSchedule::Invariants;
  const uint32_t run =
      std::gcd(std::gcd(keys, values) / across / warps_across, stages != 0 ? 4U : 8U);
  return {.lanes = uses_matrix_units() ? Spread{down, across, 2, 2} : Spread{down, across, run},
          .warps_down = warps,
          .warps_across = warps_across,
          .stages = stages,
          .invariants = hold          ? registers
                        : stages != 0 ? shared
                                      : reloaded,
          .swizzle = swizzle,
          .prefetch = uses_matrix_units(),
          .producer = producer,
          .shows_lost_digits = true};
}

}  // namespace heddle::ops
