// The settings of the tiled loop.
#include <fmt/ranges.h>

#include <numeric>

#include "loops/limits.hpp"
#include "loops/matmul_loops.hpp"

namespace heddle::ops {
namespace {

constexpr std::array<std::string_view, 8> kTiledKinds = {
    "tiled",       "matrix",     "matrix_split", "matrix_f16",
    "matrix_int8", "matrix_fp8", "warpgroup",    "warpgroup_fp8"};

/// The kinds that only CUDA has fix a warp's lanes, and always swizzle.
bool has_fixed_lanes(const TiledSchedule& tiled) {
  return tiled.uses_warpgroups() || tiled.is_fp8();
}

/// For those kinds, refuses the shapes that legalisation would have to multiply in registers.
void check_warps(const TiledSchedule& tiled) {
  const uint32_t rows = tiled.direct ? tiled.n / tiled.warps_n : tiled.m / tiled.warps_m;
  const uint32_t cols = tiled.direct ? tiled.m / tiled.warps_m : tiled.n / tiled.warps_n;
  if (rows % (2 * tiled.lanes.down) != 0 || rows == 0 || cols < 8 || cols > kWarpgroupCols) {
    reject("{} must be a multiple of {}, and {} from 8 to {}",
           tiled.direct ? "n / teams_n" : "m / teams_m", 2 * tiled.lanes.down,
           tiled.direct ? "m / teams_m" : "n / teams_n", kWarpgroupCols);
  }
}

void read_matrix_settings(TiledSchedule& tiled, const Schedule& schedule) {
  const bool is_fixed = has_fixed_lanes(tiled);
  tiled.lanes.run = is_fixed ? 2 : power_of_two(schedule, "run", 8);
  tiled.lanes.depth = power_of_two(schedule, "depth", 64);
  tiled.swizzle = is_fixed || flag(schedule, "swizzle");
  tiled.direct = flag(schedule, "direct");
  tiled.prefetch = flag(schedule, "prefetch");
  tiled.layers = power_of_two(schedule, "layers", 16);
  tiled.late = flag(schedule, "late");
  tiled.rounded = flag(schedule, "rounded");
  if (!tiled.uses_warpgroups()) return;
  tiled.producer = flag(schedule, "producer");
  tiled.resident = setting(schedule, "resident", 0, 1 << 16);
}

}  // namespace

TiledSchedule TiledSchedule::from(const Schedule& given) {
  const Schedule schedule = with_defaults(given, {{"band", 1},
                                                  {"run", 1},
                                                  {"layers", 1},
                                                  {"late", 0},
                                                  {"rounded", 0},
                                                  {"producer", 0},
                                                  {"resident", 0}});
  const auto* const kind = std::ranges::find(kTiledKinds, schedule.kind);
  if (kind == kTiledKinds.end())
    reject("a matmul's schedule is of the kind rows, {}, not '{}'",
           fmt::to_string(fmt::join(kTiledKinds, ", ")), schedule.kind);
  TiledSchedule tiled{Kind(kind - kTiledKinds.begin()),      setting(schedule, "m", 1, 512),
                      setting(schedule, "n", 1, 512),        power_of_two(schedule, "k", 2048),
                      power_of_two(schedule, "teams_m", 32), setting(schedule, "teams_n", 1, 32)};
  tiled.lanes = tiled.uses_warpgroups() ? kWarpgroupSpread
                : tiled.is_fp8()        ? Spread{8, 4}
                                        : Spread{power_of_two(schedule, "down", 128),
                                                 power_of_two(schedule, "across", 128)};
  tiled.stages = setting(schedule, "stages", has_fixed_lanes(tiled) ? 1 : 0, 8);
  tiled.splits = setting(schedule, "splits", 1, 32);
  tiled.band = power_of_two(schedule, "band", 64);
  if (tiled.uses_matrix_units()) {
    read_matrix_settings(tiled, schedule);
  } else {
    tiled.lanes.run = power_of_two(schedule, "run", 8);
  }
  if (has_fixed_lanes(tiled)) check_warps(tiled);
  if (tiled.m % (tiled.warps_m * (tiled.direct ? tiled.lanes.across : tiled.lanes.down)) != 0 ||
      tiled.n % (tiled.warps_n * (tiled.direct ? tiled.lanes.down : tiled.lanes.across)) != 0)
    reject("m must be a multiple of teams_m * down, and n of teams_n * across");
  if (!tiled.uses_matrix_units())
    tiled.lanes.run = std::gcd(tiled.lanes.run, tiled.n / tiled.warps_n / tiled.lanes.across);
  limit_unrolling(uint64_t{tiled.m} * tiled.n * tiled.k / tiled.for_tiles().consumers());
  return tiled;
}

std::string_view TiledSchedule::kind_name() const { return kTiledKinds[size_t(kind)]; }

Schedule TiledSchedule::to_schedule() const {
  Schedule schedule{std::string(kind_name()),
                    {{"m", m}, {"n", n}, {"k", k}, {"teams_m", warps_m}, {"teams_n", warps_n}}};
  const auto add = [&](bool has, const char* name, auto value) {
    if (has) schedule.settings.emplace_back(name, uint32_t(value));
  };
  const bool is_free = !has_fixed_lanes(*this);
  const bool matrix = uses_matrix_units();
  add(is_free, "down", lanes.down);
  add(is_free, "across", lanes.across);
  add(true, "stages", stages);
  add(true, "splits", splits);
  add(true, "band", band);
  add(is_free, "run", lanes.run);
  add(matrix, "depth", lanes.depth);
  add(matrix && is_free, "swizzle", swizzle);
  add(matrix, "direct", direct);
  add(matrix, "prefetch", prefetch);
  add(matrix, "layers", layers);
  add(matrix, "late", late);
  add(matrix, "rounded", rounded);
  add(uses_warpgroups(), "producer", producer);
  add(uses_warpgroups(), "resident", resident);
  return schedule;
}

TileSchedule TiledSchedule::for_tiles() const {
  return {.lanes = lanes,
          .warps_down = direct ? warps_n : warps_m,
          .warps_across = direct ? warps_m : warps_n,
          .layers = layers,
          .stages = stages,
          .swizzle = swizzle,
          .prefetch = prefetch && stages != 0,
          .producer = producer,
          .direct = direct,
          .late_scales = late,
          .shows_lost_digits = true};
}

Scalar TiledSchedule::held_type(Scalar operand, Scalar a) const {
  if (is_integer(a) && is_integer(operand)) {
    const bool packed = stages != 0 || uses_matrix_units();
    return packed && size_of(operand) == 1 && size_of(a) == 1 ? operand : i32;
  }
  // With a depth of 1, a lane's word holds one value.
  if (lanes.depth <= 1 || !is_float(a) || kind == Kind::matrix_split) return f32;
  return kind == Kind::matrix_f16 ? f16 : a == f32 ? bf16 : a;
}

}  // namespace heddle::ops
