// The settings of the tiled loop, and the tiles that follow from them.
#include "loops/limits.hpp"
#include "loops/matmul_loops.hpp"

namespace heddle::ops {
namespace {

/// The kinds that only CUDA has fix a warp's lanes, and always swizzle.
std::optional<Spread> fixed_layout(const Schedule& schedule) {
  if (schedule.kind.starts_with("warpgroup")) return kWarpgroupSpread;
  return schedule.kind == "matrix_fp8" ? std::optional(Spread{8, 4, 2}) : std::nullopt;
}

/// For those kinds, refuses the shapes that legalisation would have to multiply in registers.
void check_warps(const TiledSchedule& tiled) {
  const uint32_t rows = tiled.direct ? tiled.n / tiled.warps_n : tiled.m / tiled.warps_m;
  const uint32_t cols = tiled.direct ? tiled.m / tiled.warps_m : tiled.n / tiled.warps_n;
  if (rows < 2 * tiled.down || cols < 8 || cols > kWarpgroupCols) {
    reject("{} must be at least {}, and {} from 8 to {}",
           tiled.direct ? "n / teams_n" : "m / teams_m", 2 * tiled.down,
           tiled.direct ? "m / teams_m" : "n / teams_n", kWarpgroupCols);
  }
  if (tiled.k < tiled.across * tiled.depth) reject("k must be at least {} * depth", tiled.across);
}

}  // namespace

bool is_for_matrix_units(const Schedule& schedule) {
  return schedule.kind == "matrix" || schedule.kind == "matrix_fp8" ||
         schedule.kind == "warpgroup" || schedule.kind == "warpgroup_fp8";
}

TiledSchedule TiledSchedule::from(const Schedule& schedule) {
  const std::optional<Spread> fixed = fixed_layout(schedule);
  TiledSchedule tiled{power_of_two(schedule, "m", 512),
                      power_of_two(schedule, "n", 512),
                      power_of_two(schedule, "k", 256),
                      power_of_two(schedule, "teams_m", 32),
                      power_of_two(schedule, "teams_n", 32),
                      fixed ? fixed->down : power_of_two(schedule, "down", 128),
                      fixed ? fixed->across : power_of_two(schedule, "across", 128),
                      setting(schedule, "stages", fixed ? 1 : 0, 8),
                      setting(schedule, "splits", 1, 32)};
  if (is_for_matrix_units(schedule)) {
    tiled.width = fixed ? fixed->run : power_of_two(schedule, "run", 8);
    tiled.depth = power_of_two(schedule, "depth", 64);
    tiled.swizzle = fixed || setting(schedule, "swizzle", 0, 1) != 0;
    tiled.direct = setting(schedule, "direct", 0, 1) != 0;
    tiled.prefetch = setting(schedule, "prefetch", 0, 1) != 0;
    tiled.warpgroups = schedule.kind.starts_with("warpgroup");
    tiled.fp8 = schedule.kind.ends_with("_fp8");
  }
  if (fixed) check_warps(tiled);
  if (tiled.m < tiled.warps_m * (tiled.direct ? tiled.across : tiled.down) ||
      tiled.n < tiled.warps_n * (tiled.direct ? tiled.down : tiled.across))
    reject("m must be at least teams_m * down, and n at least teams_n * across");
  limit_unrolling(uint64_t{tiled.m} * tiled.n * tiled.k / tiled.threads());
  return tiled;
}

Schedule TiledSchedule::to_schedule() const {
  Schedule schedule{warpgroups            ? "warpgroup"
                    : uses_matrix_units() ? "matrix"
                                          : "tiled",
                    {{"m", m}, {"n", n}, {"k", k}, {"teams_m", warps_m}, {"teams_n", warps_n}}};
  if (fp8) schedule.kind += "_fp8";
  const bool is_free = !fixed_layout(schedule);
  const auto add = [&](bool has, const char* name, uint32_t value) {
    if (has) schedule.settings.emplace_back(name, value);
  };
  add(is_free, "down", down);
  add(is_free, "across", across);
  add(true, "stages", stages);
  add(true, "splits", splits);
  if (!uses_matrix_units()) return schedule;
  add(is_free, "run", width);
  add(true, "depth", depth);
  add(is_free, "swizzle", swizzle ? 1 : 0);
  add(true, "direct", direct ? 1 : 0);
  add(true, "prefetch", prefetch ? 1 : 0);
  return schedule;
}

Scalar TiledSchedule::held_type(Scalar operand, Scalar a) const {
  if (is_integer(a) && is_integer(operand)) {
    const bool packed = stages != 0 || uses_matrix_units();
    return packed && size_of(operand) == 1 && size_of(a) == 1 ? operand : i32;
  }
  // With a depth of 1, a lane's word holds one value.
  return depth > 1 && is_float(a) ? a : f32;
}

TileLoader::Staging TiledSchedule::a_staging() const {
  return {m, k, stages, swizzle, TileLoader::Beyond::last_row, warpgroups ? k : 0, depth};
}

TileLoader::Staging TiledSchedule::b_staging(bool transpose_b) const {
  if (transpose_b)
    return {n, k, direct ? 0 : stages, swizzle, TileLoader::Beyond::last_row, warpgroups ? k : 0};
  return {k, n, stages, swizzle, TileLoader::Beyond::zeros, warpgroups ? n / warps_n : 0};
}

}  // namespace heddle::ops
