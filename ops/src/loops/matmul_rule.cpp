// The rule that picks a matmul's schedule.
#include <algorithm>
#include <cmath>

#include "heddle/ir/matrix_units.hpp"
#include "heddle/ir/profile.hpp"
#include "heddle/ops/schedules.hpp"
#include "loops/matmul_loops.hpp"

namespace heddle {
namespace {

using namespace ops;

/// How many rows of `b` share each of its words, up to the eight that one lane can take.
uint32_t rows_a_word(const MatmulProblem& problem) {
  const std::vector<uint32_t> block = planes_of(problem.b)[0].block;
  return block.size() > 1 ? std::bit_floor(std::clamp(block[1], 1U, 8U)) : 1;
}

/// A CPU reads memory quickly only where all lanes read one address. So each lane owns whole
/// outputs, and all of them read the same activations.
RowsSchedule cpu_rows(const MatmulProblem& problem, const Target& target) {
  // Up to eight, and shared out evenly: nine rows are five and four.
  const int64_t all = std::max<int64_t>(problem.m, 1);
  const auto m = uint32_t(divide_up(all, divide_up(all, 8)));
  if (!problem.transpose_b) return {profile_of(target).lanes, 1, m, 4, 4};
  if (const uint32_t rows = rows_a_word(problem); rows > 1)
    return {profile_of(target).lanes, 1, m, rows, covering(problem.k, 4, 16), rows};
  // Two blocks of an even number of bytes are a whole number of words, and of an odd number four.
  const Plane codes = planes_of(problem.b)[0];
  const uint32_t block_bytes = codes.elements_per_block * size_of(codes.type);
  if (m == 1 && block_bytes > 1 && block_bytes % 2 != 0)
    return {profile_of(target).lanes, 1, m, 1, covering(problem.k, 4, 128)};
  // Memory is the limit for plain weights, and a CPU follows only so many rows of it at once.
  if (problem.b.format() == nullptr)
    return {profile_of(target).lanes, 1, m, 1, covering(problem.k, 4, m == 1 ? 128 : 64)};
  return {profile_of(target).lanes,  1, m, 2, covering(problem.k, 4, 64),
          codes.transposed ? 2U : 1U};
}

TiledSchedule cpu_tiles(const MatmulProblem& problem, const Target& target) {
  const uint32_t lanes = profile_of(target).lanes;
  return {covering(problem.m, 2, 16),
          covering(problem.n, lanes, 4 * lanes),
          problem.transpose_b ? covering(problem.k, 4, problem.b.format() != nullptr ? 32 : 16) : 8,
          1,
          1,
          1,
          lanes,
          0};
}

/// A GPU wants neighbouring lanes on neighbouring bytes, so they split K where b runs along it.
RowsSchedule gpu_rows(const MatmulProblem& problem) {
  const auto m = uint32_t(std::clamp<int64_t>(problem.m, 1, 8));
  if (!problem.transpose_b) return {128, covering(problem.k / 16, 1, 16), m, 4, 4};
  if (const uint32_t rows = rows_a_word(problem); rows > 1)
    return {128, covering(problem.k / 16, 1, 16), m, rows, 8, rows};
  const uint32_t step = covering(problem.k / 32, 8, m <= 2 ? 32 : 16);
  return {128, covering(problem.k / step, 4, 32), m, 2, step};
}

/// Whether its weights are small integers times an f16, which CUDA decodes two at a time.
bool decodes_in_pairs(const Element& element) {
  const Format* format = element.format();
  if (format == nullptr) return false;
  if (!format->repacks_to().empty()) return decodes_in_pairs(parse_element(format->repacks_to()));
  const Scheme* scheme = format->scheme();
  return scheme != nullptr && scheme->is_signed() && scheme->scale_type() == f16 &&
         scheme->axis == 0 && scheme->level != Scheme::Level::none && format->longest_run() >= 8;
}

/// The loads of `gpu_rows`, where matrix units take the arithmetic off the lanes.
std::optional<RowsSchedule> diagonal_rows(const MatmulProblem& problem, const Target& target) {
  RowsSchedule rows = gpu_rows(problem);
  rows.diagonal = true;
  const bool suits = target.api == Api::cuda && target.matrix_shape(f16, f16) != nullptr &&
                     problem.a == f16 && problem.transpose_b && decodes_in_pairs(problem.b) &&
                     problem.m == 1 && problem.k >= int64_t{target.subgroup_size} * rows.step;
  return suits ? std::optional(rows) : std::nullopt;
}

/// With half the columns, if a warp keeps `least` of them or there are warps to spare.
TiledSchedule halved(TiledSchedule tiles, uint32_t least) {
  if (tiles.n <= least) return tiles;
  tiles.n /= 2;
  tiles.warps_n = std::min(tiles.warps_n, tiles.n / least);
  return tiles;
}

/// What a caller of the loops asks for, beyond the problem.
struct Needs {
  bool may_split = true;
  uint32_t weights = 1;  ///< They share the accumulators that a lane would have for one.
  bool fp8 = false;      ///< Each step's sums are made apart, which takes twice the registers.

  RowsSchedule fit(RowsSchedule rows) const {
    rows.n = std::max(rows.n / weights, 1U);
    rows.adjacent = std::min(rows.adjacent, rows.n);
    return rows;
  }
  TiledSchedule fit(TiledSchedule tiles, uint32_t least_cols) const {
    for (uint32_t left = fp8 ? 2 * weights : weights; left > 1; left /= 2)
      tiles = halved(tiles, least_cols);
    tiles.fp8 = fp8;
    return tiles;
  }
  TiledSchedule fit(const TiledSchedule& tiles) const { return fit(tiles, tiles.across); }
};

/// The schedules that stage tiles in workgroup memory, as a GPU wants.
class TileRule {
 public:
  TileRule(const MatmulProblem& problem, const Target& target, Needs needs)
      : problem_(problem), target_(target), needs_(needs) {}

  TiledSchedule on_registers() const {
    const uint32_t k = is_integer(problem_.a.scalar()) ? 32 : 16;
    for (const TiledSchedule& tiles :
         {needs_.fit({128, 128, k, 4, 2, 4, 8, 1}, 8), needs_.fit({64, 64, k, 2, 2, 4, 8, 1}, 8)}) {
      if (fits(tiles) && fills_device(tiles)) return tiles;
    }
    return parallelised(needs_.fit({32, 32, 32, 2, 2, 4, 8, 1}, 8), 8);
  }

  std::optional<TiledSchedule> on_matrix_units() const {
    const Scalar a = problem_.a.scalar();
    const MatrixShape* shape = target_.matrix_shape(a, is_integer(a) ? problem_.b.scalar() : a);
    if (shape == nullptr || (a == f32 && !problem_.fast)) return std::nullopt;
    const std::optional<Spread> layout = matrix_spread(*shape, target_);
    if (!layout) return std::nullopt;

    std::vector<TiledSchedule> all = decodes_directly() ? direct_tiles() : staged_tiles(*shape);
    for (TiledSchedule& tiles : all) {
      tiles.down = layout->down;
      tiles.across = layout->across;
      // ldmatrix cannot transpose single bytes, so there a lane takes two columns of b.
      tiles.width = is_cuda() && is_integer(a) && !problem_.transpose_b ? 4 : layout->run;
      tiles.depth = tiles.direct ? tiles.k / tiles.across : layout->depth;
      tiles.swizzle = is_cuda();
    }
    return best_of(all, decodes_directly() ? shape->m : shape->n,
                   is_cuda() ? 0 : scratch_bytes(*shape));
  }

  std::optional<TiledSchedule> on_warpgroups() const {
    const Scalar a = problem_.a.scalar();
    // Only 16-bit tiles can be read transposed.
    if (!target_.warpgroup_products || size_of(a) > 2 || (size_of(a) == 1 && !problem_.transpose_b))
      return std::nullopt;
    std::vector<TiledSchedule> all = decodes_directly() ? direct_warpgroups() : staged_warpgroups();
    for (TiledSchedule& tiles : all) {
      tiles.down = kWarpgroupSpread.down;
      tiles.across = kWarpgroupSpread.across;
      tiles.direct = decodes_directly();
      tiles.depth = tiles.direct ? tiles.k / tiles.across : 4 / size_of(a);
      tiles.warpgroups = true;
    }
    return best_of(all, decodes_directly() ? kWarpgroupRows : 32, 0);
  }

 private:
  /// The first that fills the device, or else the last that fits, with more workgroups.
  std::optional<TiledSchedule> best_of(const std::vector<TiledSchedule>& all, uint32_t least_cols,
                                       uint64_t warp_scratch) const {
    std::optional<TiledSchedule> smallest;
    for (TiledSchedule tiles : all) {
      tiles = needs_.fit(tiles, least_cols);
      if (!choose_stages(tiles, warp_scratch)) continue;
      if (fills_device(tiles)) return tiles;
      smallest = tiles;
    }
    return smallest ? std::optional(parallelised(*smallest, least_cols)) : std::nullopt;
  }

  bool is_cuda() const { return target_.api == Api::cuda; }
  /// Whether the operands that are staged can be copied as they are, in whole words.
  bool copies() const {
    const int64_t size = size_of(problem_.a.scalar());
    const bool in_words =
        problem_.k * size % 4 == 0 && (problem_.transpose_b || problem_.n * size % 4 == 0);
    return target_.async_copies && problem_.is_copyable && in_words &&
           problem_.a.format() == nullptr &&
           (decodes_directly() || is_integer(problem_.a.scalar()) || problem_.b == problem_.a);
  }
  /// A cooperative matrix can be made only from memory, so there weights are decoded into a tile.
  bool decodes_directly() const {
    return is_cuda() && problem_.transpose_b && problem_.b.format() != nullptr &&
           size_of(problem_.a.scalar()) == 2;
  }

  /// They leave just enough for the simplest decoding. Beside the routing of experts or several
  /// weights, ptxas spills even so.
  bool fits_128_accumulators() const {
    return needs_.may_split && copies() && problem_.a == f16 && decodes_in_pairs(problem_.b) &&
           problem_.k % 32 == 0;
  }

  /// Four lanes share K, and each takes about 16 bytes.
  uint32_t direct_step() const {
    const Plane codes = planes_of(problem_.b)[0];
    const uint32_t values = codes.block.empty() ? 1 : std::max(codes.block[0], 1U);
    const uint32_t block_bytes = codes.elements_per_block * size_of(codes.type);
    return covering(std::min<int64_t>(problem_.k, 64 * values / block_bytes), 32, 128);
  }

  /// Largest first. A warp decodes each weight once, and uses it for all of the tile's rows.
  std::vector<TiledSchedule> direct_tiles() const {
    const uint32_t k = direct_step();
    const uint32_t m = covering(problem_.m, 8, 64);
    std::vector<TiledSchedule> all = {{m, 256, k, 1, 8}, {m, 128, k, 1, 4}};
    // For other cards ptxas spills.
    if (k == 128 && target_.cuda_arch == "sm_80" && fits_128_accumulators())
      all.insert(all.begin(), {128, 256, k, 1, 8});
    for (TiledSchedule& tiles : all) tiles.direct = true;
    return all;
  }

  std::vector<TiledSchedule> staged_tiles(const MatrixShape& shape) const {
    // A software driver spells out each instruction, and takes seconds to compile many.
    if (target_.cpu_class) return {{2 * shape.m, 4 * shape.n, 2 * shape.k, 2, 2}};
    // Rows of a whole cache line, unless they wait in registers on their way.
    const uint32_t k = std::max((copies() ? 128 : 64) / size_of(shape.a), shape.k);
    std::vector<TiledSchedule> all = {{128, 256, k, 2, 4}, {128, 128, k, 2, 2}, {128, 128, k, 4, 2},
                                      {64, 64, k, 2, 2},   {32, 64, k, 1, 4},   {16, 64, k, 1, 4}};
    const uint32_t most_accumulators = (copies() ? 128 : 64) * target_.subgroup_size;
    const uint32_t least_rows = covering(problem_.m, 16, 64);
    std::erase_if(all, [&](const TiledSchedule& tiles) {
      const uint32_t rows = tiles.m / tiles.warps_m;
      const uint32_t cols = tiles.n / tiles.warps_n;
      return rows * cols > most_accumulators || rows % shape.m != 0 || cols % shape.n != 0 ||
             tiles.m < least_rows;
    });
    return all;
  }

  std::vector<TiledSchedule> direct_warpgroups() const {
    const uint32_t m = covering(problem_.m, 8, copies() && needs_.weights == 1 ? 128 : 64);
    std::vector<TiledSchedule> all = {{m, 128, direct_step(), 1, 2}};
    if (fits_128_accumulators()) all.insert(all.begin(), {m, 256, direct_step(), 1, 2});
    return all;
  }

  std::vector<TiledSchedule> staged_warpgroups() const {
    const uint32_t k = (copies() ? 128 : 64) / size_of(problem_.a.scalar());
    std::vector<TiledSchedule> all = {{128, 128, k, 2, 1}, {64, 64, k, 1, 1}};
    if (copies()) all.insert(all.begin(), {128, 256, k, 2, 1});
    return all;
  }

  /// As many as fit, up to four. Small workgroups leave room for a second on the same unit.
  bool choose_stages(TiledSchedule& tiles, uint64_t warp_scratch) const {
    const uint64_t sharers = tiles.threads() <= 128 ? 2 : 1;
    tiles.stages = copies() ? 4 : 1;
    while (tiles.stages > 2 && sharers * bytes(tiles) > target_.max_workgroup_bytes) --tiles.stages;
    return fits(tiles, warp_scratch * tiles.warps_m * tiles.warps_n);
  }

  uint64_t bytes(const TiledSchedule& tiles) const {
    const Scalar a = problem_.a.scalar();
    // Whichever way b lies, so that one schedule can serve two products.
    const Scalar b = tiles.held_type(problem_.b.scalar(), a);
    const uint64_t b_bytes =
        std::max(tiles.b_staging(true).bytes(b), tiles.b_staging(false).bytes(b));
    return tiles.a_staging().bytes(tiles.held_type(a, a)) +
           (tiles.direct ? 0 : needs_.weights * b_bytes);
  }
  bool fits(const TiledSchedule& tiles, uint64_t scratch = 0) const {
    return tiles.threads() <= target_.max_invocations &&
           bytes(tiles) + scratch <= target_.max_workgroup_bytes;
  }

  double workgroups(const TiledSchedule& tiles) const {
    return double(problem_.batch) *
           double(divide_up(problem_.m, tiles.m) * divide_up(problem_.n, tiles.n));
  }
  bool fills_device(const TiledSchedule& tiles) const {
    return problem_.m >= std::max(tiles.m, 64U) && workgroups(tiles) >= 0.9 * target_.compute_units;
  }

  /// Makes more workgroups of too few: by splitting K, or else with narrower tiles.
  TiledSchedule parallelised(TiledSchedule tiles, uint32_t least_cols) const {
    if (needs_.may_split) return split(tiles);
    while (workgroups(tiles) < target_.compute_units && tiles.n > 2 * least_cols)
      tiles = halved(tiles, least_cols);
    return tiles;
  }

  /// Up to four workgroups a unit, each long enough to fill its pipeline and read whole sectors.
  TiledSchedule split(TiledSchedule tiles) const {
    if (problem_.batch_invariant) return tiles;
    const auto wanted =
        int64_t(std::ceil(4 * target_.compute_units / std::max(workgroups(tiles), 1.0)));
    tiles.splits =
        std::bit_floor(uint32_t(std::clamp<int64_t>(std::min(wanted, problem_.k / 1024), 1, 16)));
    return tiles;
  }

  const MatmulProblem& problem_;
  const Target& target_;
  Needs needs_;
};

MatmulProblem planned(MatmulProblem problem) {
  if (problem.batch_invariant) {
    problem.batch = 1;
    problem.m = 32;
  }
  return problem;
}

/// tf32 has the digits of f16 and the range of f32.
MatmulProblem as_tf32(MatmulProblem problem) {
  problem.a = problem.b = f32;
  problem.fast = true;
  problem.is_copyable = false;
  return problem;
}

std::vector<Schedule> candidates(const MatmulProblem& problem, const Target& target, Needs needs) {
  const TileRule rule(problem, target, needs);
  std::vector<Schedule> cpu = {needs.fit(cpu_rows(problem, target)).to_schedule(),
                               needs.fit(cpu_tiles(problem, target)).to_schedule()};
  std::vector<Schedule> gpu = {needs.fit(gpu_rows(problem)).to_schedule(),
                               rule.on_registers().to_schedule()};
  if (problem.m > 8) {
    // A tile's 64 accumulators spill from AVX2's 16 registers, which costs more than decoding twice
    // as often.
    if (!problem.transpose_b || is_integer(problem.a.scalar())) std::swap(cpu[0], cpu[1]);
    std::swap(gpu[0], gpu[1]);
  }
  const bool needs_range = problem.a == f16 && !weights_suit_f16(problem.b);
  const std::optional<TiledSchedule> wide =
      needs_range ? TileRule(as_tf32(problem), target, needs).on_matrix_units() : std::nullopt;
  if (const std::optional<TiledSchedule> matrix = wide ? wide : rule.on_matrix_units()) {
    // Lanes that decode straight into matrix operands beat FMAs from two rows on.
    const bool is_best = problem.m > (matrix->direct ? 1 : 8) && (wide || !needs_range);
    gpu.insert(is_best ? gpu.begin() : gpu.end(), matrix->to_schedule());
  }
  if (const std::optional<RowsSchedule> rows = diagonal_rows(problem, target))
    gpu.insert(gpu.begin(), needs.fit(*rows).to_schedule());
  // It has not run on a card, so it is never first: only a tuner, which checks it, may choose it.
  if (const std::optional<TiledSchedule> tiles = rule.on_warpgroups())
    gpu.push_back(tiles->to_schedule());
  std::vector<Schedule> all = target.cpu_class ? cpu : gpu;
  for (const Schedule& schedule : target.cpu_class ? gpu : cpu) all.push_back(schedule);
  return all;
}

}  // namespace

std::vector<Schedule> matmul_schedules(const MatmulProblem& problem, const Target& target) {
  return candidates(planned(problem), target, {});
}

std::vector<Schedule> unsplit_schedules(const MatmulProblem& problem, const Target& target,
                                        uint32_t weights) {
  return candidates(planned(problem), target, {false, weights});
}

std::optional<Schedule> ops::fp8_schedule(const MatmulProblem& problem, const Target& target) {
  if (!target.fp8_products) return std::nullopt;
  const MatmulProblem plan = planned(problem);
  const TileRule rule(plan, target, {.fp8 = true});
  // Where there are warpgroups, ptxas makes f16 instructions of an fp8 `mma.sync`.
  const std::optional<TiledSchedule> tiles =
      target.warpgroup_products ? rule.on_warpgroups() : rule.on_matrix_units();
  return tiles ? std::optional(tiles->to_schedule()) : std::nullopt;
}

}  // namespace heddle
