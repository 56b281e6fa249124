// Chooses a matmul's schedule: of those that fit, the one of least estimated time.
#include <algorithm>
#include <cmath>

#include "heddle/ir/profile.hpp"
#include "heddle/ops/schedules.hpp"
#include "loops/matmul_counts.hpp"
#include "loops/ranking.hpp"

namespace heddle {
namespace {

using namespace ops;
using TiledKind = TiledSchedule::Kind;

/// How many rows of `b` share each of its words, up to the eight that one lane can take.
uint32_t rows_a_word(const MatmulProblem& problem) {
  const std::vector<uint32_t> block = planes_of(problem.b)[0].block;
  if (block.size() < 2 || is_repacked(problem.b)) return 1;
  return std::bit_floor(std::clamp(block[1], 1U, 8U));
}

/// The rows that a tile should have room for.
int64_t usual_rows(const MatmulProblem& problem) {
  if (problem.mean_rows <= 0) return std::max<int64_t>(problem.m, 1);
  // Somewhat more than an even share, so that most matrices need only one tile.
  return std::clamp<int64_t>(int64_t(std::ceil(1.5 * problem.mean_rows)), 2,
                             std::max<int64_t>(problem.m, 2));
}

/// Several weights share the accumulators that a lane would have for one.
RowsSchedule shared_by_weights(RowsSchedule rows, const MatmulProblem& problem) {
  rows.n = std::max(rows.n / problem.weights, 1U);
  rows.adjacent = std::min(rows.adjacent, rows.n);
  return rows;
}

/// A CPU reads memory quickly only where all lanes read one address. So each lane owns whole
/// outputs, and all of them read the same activations.
RowsSchedule cpu_rows(const MatmulProblem& problem, const Target& target) {
  const uint32_t lanes = profile_of(target).lanes;
  // Up to eight, and shared out evenly: nine rows are five and four.
  const int64_t all = usual_rows(problem);
  const auto m = uint32_t(divide_up(all, divide_up(all, 8)));
  if (!problem.transpose_b) return {lanes, 1, m, 4, 4};
  if (const uint32_t rows = rows_a_word(problem); rows > 1)
    return {lanes, 1, m, rows, covering(problem.k, 4, 16), rows};
  // Two blocks of an even number of bytes are a whole number of words, and of an odd number four.
  const Plane codes = planes_of(problem.b)[0];
  const uint32_t block_bytes = codes.elements_per_block * size_of(codes.type);
  if (m == 1 && block_bytes > 1 && block_bytes % 2 != 0)
    return {lanes, 1, m, 1, covering(problem.k, 4, 128)};
  // Memory is the limit for plain weights, and a CPU follows only so many rows of it at once.
  if (problem.b.format() == nullptr)
    return {lanes, 1, m, 1, covering(problem.k, 4, m == 1 ? 128 : 64)};
  return {lanes,
          1,
          m,
          2,
          covering(problem.k, 4, is_repacked(problem.b) ? 16 : 64),
          codes.transposed ? 2U : 1U};
}

/// A lane's columns come in vectors only where b's memory runs that way.
uint32_t vector_of_columns(const MatmulProblem& problem) { return problem.transpose_b ? 1 : 4; }

TiledSchedule cpu_tiles(const MatmulProblem& problem, const Target& target) {
  const uint32_t lanes = profile_of(target).lanes;
  return {
      .kind = TiledKind::tiled,
      .m = covering(usual_rows(problem), 2, 16),
      .n = std::max(covering(problem.n, lanes, 4 * lanes) / problem.weights, std::max(lanes, 2U)),
      .k =
          problem.transpose_b ? covering(problem.k, 4, problem.b.format() != nullptr ? 32 : 16) : 8,
      .warps_m = 1,
      .warps_n = 1,
      .lanes = {1, lanes, vector_of_columns(problem)},
      .stages = 0};
}

class MatmulSearch {
 public:
  MatmulSearch(const MatmulProblem& problem, const Target& target, Ranking& ranking)
      : problem_(problem),
        target_(target),
        counter_(problem, target),
        model_(target),
        ranking_(ranking) {}

  /// A GPU wants neighbouring lanes on neighbouring bytes, so they split K where b runs along it.
  void offer_rows() const {
    const auto m = uint32_t(std::min<int64_t>(usual_rows(problem_), 8));
    const auto offer = [&](RowsSchedule rows) {
      rows = shared_by_weights(rows, problem_);
      ranking_.offer("rows", model_.seconds(counter_.of(rows)), [&] { return rows.to_schedule(); });
    };
    const uint32_t few_lanes = covering(problem_.k / 16, 1, 16);
    if (!problem_.transpose_b) return offer({128, few_lanes, m, 4, 4});
    if (const uint32_t rows = rows_a_word(problem_); rows > 1)
      return offer({128, few_lanes, m, rows, 8, rows});
    const uint32_t step =
        covering(problem_.k / 32, 8, m <= 2 && !counter_.b().is_repacked ? 32 : 16);
    for (const uint32_t n : {2, 1}) offer({128, covering(problem_.k / step, 4, 32), m, n, step});
  }

  void offer_register_tiles() const {
    const uint32_t k = is_integer(problem_.a.scalar()) ? 32 : 16;
    const Spread lanes{4, 8, vector_of_columns(problem_)};
    const uint32_t weights = problem_.weights;
    offer({TiledKind::tiled, 128, 128 / weights, k, 4, 2, lanes});
    offer({TiledKind::tiled, 64, 64 / weights, k, 2, 2, lanes});
    offer({TiledKind::tiled, 32, 32 / weights, 32, 2, 2, lanes});
  }

  /// For products of one type, by subgroups or by warpgroups.
  void offer_matrix_tiles(TiledKind kind, Scalar a, Scalar b) const {
    const MatrixShape* shape = target_.matrix_shape(a, b);
    const std::optional<Spread> lanes = shape ? matrix_spread(*shape, target_) : std::nullopt;
    if (!lanes) return;
    TiledSchedule tiles{.kind = kind, .lanes = *lanes, .swizzle = is_cuda()};
    if (tiles.uses_warpgroups()) tiles.lanes.down = kWarpgroupSpread.down;
    tiles.producer = tiles.uses_warpgroups() && target_.tensor_copies;
    // ldmatrix cannot transpose single bytes, so there a lane takes two columns of b.
    if (is_cuda() && is_integer(a) && !problem_.transpose_b) tiles.lanes.run = 4;
    if (target_.cpu_class) {
      // A software driver spells out each instruction, and takes seconds to compile many.
      return offer({kind, 2 * shape->m, 4 * shape->n, 2 * shape->k, 2, 2, *lanes});
    }
    const bool may_round = problem_.may_round_first && problem_.a.scalar() == f32 && a == bf16 &&
                           kind != TiledKind::matrix_split && target_.async_copies;
    // A cooperative matrix can be made only from memory, so nothing is gained by transposing.
    const bool takes_units = counter_.b().is_repacked && is_cuda() && target_.async_copies;
    const bool may_transpose =
        is_cuda() && problem_.transpose_b && (takes_units || !counter_.b().is_repacked);
    for (const bool rounded : {false, true}) {
      tiles.rounded = rounded;
      if (rounded && !may_round) continue;
      if (!takes_units || a == f32) offer_shapes(tiles, *shape);
      if (may_transpose && (a != f32 || counter_.b().is_plain)) offer_transposed(tiles, *shape);
    }
  }

 private:
  bool scales_blocks(const TiledSchedule& tiles) const {
    return problem_.block != 0 && (tiles.is_fp8() || tiles.kind == TiledKind::matrix_int8);
  }
  bool is_cuda() const { return target_.api == Api::cuda; }

  /// Rows of a whole cache line, unless they wait in registers on their way.
  uint32_t usual_depth(const TiledSchedule& tiles, const MatrixShape& shape) const {
    const bool copies = tiles.producer || counter_.copies(tiles);
    return std::max((copies ? 128 : 64) / size_of(shape.a), shape.k);
  }

  void offer_shapes(TiledSchedule tiles, const MatrixShape& shape) const {
    const uint32_t unit = tiles.uses_warpgroups() ? kWarpgroupRows : shape.m;
    tiles.m = tiles.n = tiles.k = tiles.warps_m = tiles.warps_n = 1;
    tiles.k = usual_depth(tiles, shape);
    for (const uint32_t rows : {1, 2, 4}) {
      for (const uint32_t warps_m : {1, 2, 4}) {
        tiles.m = rows * unit * (tiles.warps_m = warps_m);
        if (tiles.m > std::max<int64_t>(2 * usual_rows(problem_), unit) || rows * unit > 128)
          continue;
        for (const uint32_t cols : {16, 32, 64, 128, 192, 256}) {
          for (const uint32_t warps_n : {1, 2, 4}) {
            tiles.n = cols * (tiles.warps_n = warps_n);
            if (cols <= (tiles.uses_warpgroups() ? 256U : 64U) && tiles.n <= 256) offer(tiles);
          }
        }
      }
    }
  }

  void offer_transposed(TiledSchedule tiles, const MatrixShape& shape) const {
    tiles.direct = true;
    tiles.m = tiles.n = tiles.k = tiles.warps_m = tiles.warps_n = 1;
    uint32_t depth = usual_depth(tiles, shape);
    const OperandFacts& b = counter_.b();
    const bool is_split = tiles.kind == TiledKind::matrix_split;
    if (b.is_repacked) {
      depth = kUnitDepth;
    } else if (!b.is_plain) {
      if (tiles.uses_warpgroups() || is_split) return;
      // Four lanes share K, and each takes about 16 bytes of it straight from memory.
      depth = std::bit_floor(uint32_t(std::clamp(72 / b.bytes, 32.0, 128.0)));
      tiles.lanes.depth = depth / tiles.lanes.across;
    }
    // Scales that come after the products need no range of f16.
    const bool must_be_late = shape.a == f16 && b.is_repacked && !weights_suit_f16(problem_.b);
    const uint32_t unit = size_of(shape.a) == 1 && tiles.uses_warpgroups() ? 16 : 8;
    for (const uint32_t m : heights(unit, tiles.uses_warpgroups() ? 256 : 128)) {
      tiles.m = m;
      for (const bool late : {false, true}) {
        tiles.late = late;
        if (late ? b.is_repacked && !is_split && m <= 128 : !must_be_late)
          offer_strips(tiles, depth);
      }
      // With so little else to do in a trip, longer ones keep more loads in flight.
      tiles.late = false;
      if (b.is_plain && m <= 32) offer_strips(tiles, 2 * depth);
    }
  }

  /// The least that will do, for some numbers of tiles.
  std::vector<uint32_t> heights(uint32_t unit, uint32_t most) const {
    const int64_t rows = usual_rows(problem_);
    std::vector<uint32_t> all;
    const auto add = [&](int64_t height) {
      const uint32_t step = height > 64 ? 16 : unit;
      const auto own = uint32_t(std::min<int64_t>(divide_up(height, step) * step, most));
      if (std::ranges::count(all, own) == 0) all.push_back(own);
    };
    for (const uint32_t limit : {most, most * 3 / 4, most / 2, most * 3 / 8, most / 4})
      add(divide_up(rows, divide_up(rows, limit)));
    if (rows <= most) {
      for (const int64_t parts : {2, 4}) add(divide_up(rows, parts));
    }
    if (problem_.mean_rows > 0)
      add(int64_t(problem_.mean_rows + 2 * std::sqrt(problem_.mean_rows)) + 1);
    return all;
  }

  /// Each warp takes some strips of the weights' rows. With few rows of activations, layers of
  /// warps share K, so that narrow tiles can fill the device.
  void offer_strips(TiledSchedule tiles, uint32_t depth) const {
    const uint32_t strip = 2 * tiles.lanes.down;
    const bool may_layer = (tiles.m <= 64 || tiles.uses_warpgroups()) && !scales_blocks(tiles) &&
                           !problem_.batch_invariant && tiles.lanes.depth <= 4;
    for (const uint32_t strips : {1, 2, 3, 4}) {
      for (const uint32_t warps : {1, 2, 3, 4, 8}) {
        tiles.n = strips * strip * (tiles.warps_n = warps);
        for (uint32_t layers = 1; layers * warps <= 8 && (layers == 1 || may_layer); layers *= 2) {
          tiles.k = depth * (tiles.layers = layers);
          if (tiles.n <= 256 && (layers == 1 || tiles.k <= problem_.k)) offer(tiles);
        }
      }
    }
  }

  /// With each number of stages and of splits.
  void offer(TiledSchedule tiles) const {
    const uint32_t consumers = tiles.for_tiles().consumers();
    if (consumers > 256 || uint64_t{tiles.m} * tiles.n * tiles.k / consumers > (1U << 15)) return;
    const bool has_stages = tiles.uses_matrix_units() && (tiles.producer || counter_.copies(tiles));
    const uint32_t down = uint32_t(std::min<int64_t>(divide_up(usual_rows(problem_), tiles.m), 64));
    if (problem_.mean_rows <= 0) tiles.band = covering(down, 1, std::max(2048 / tiles.m, 1U));
    tiles.band = std::min(tiles.band, 16U);
    for (const uint32_t stages : {2, 3, 4, 6}) {
      tiles.stages = has_stages ? stages : 1;
      if (stages > 2 && !tiles.producer && stages > divide_up(problem_.k, tiles.k)) return;
      KernelCounts trip = counter_.of_a_trip(tiles);
      // Such rows are padded too, by at most a quarter.
      if (problem_.has_wider_operand) trip.shared_bytes = trip.shared_bytes * 5 / 2;
      if (!fit_registers(trip, tiles.producer)) return;
      const double resident = model_.resident(trip);
      if (resident == 0) return;
      // Groups of rows may be empty, so the device shares those out better than turns would.
      if (tiles.producer && problem_.mean_rows <= 0)
        tiles.resident = uint32_t(resident) * target_.compute_units;
      offer_splits(tiles, trip);
      if (!has_stages) return;
    }
  }

  void offer_splits(TiledSchedule tiles, const KernelCounts& trip) const {
    const int64_t steps = divide_up(problem_.k, tiles.k);
    for (const uint32_t splits : {1, 2, 3, 4, 5, 6, 8, 10, 12, 16}) {
      tiles.splits = splits;
      const KernelCounts counts = counter_.shared_out(trip, tiles);
      if (splits > 1 && !tiles.producer && tiles.stages > std::max<int64_t>(counts.trips, 2))
        return;
      ranking_.offer(tiles.kind_name(), model_.seconds(counts),
                     [&] { return tiles.to_schedule(); });
      const bool is_full = counts.workgroups * counts.tiles > int64_t{6} * target_.compute_units;
      if (is_full || !problem_.may_split || problem_.batch_invariant || target_.cpu_class ||
          2 * splits >= steps)
        return;
    }
  }

  const MatmulProblem& problem_;
  const Target& target_;
  MatmulCounter counter_;
  CostModel model_;
  Ranking& ranking_;
};

MatmulProblem planned(MatmulProblem problem) {
  if (!problem.batch_invariant) return problem;
  problem.batch = 1;
  problem.m = 32;
  problem.mean_rows = 0;
  return problem;
}

void offer_matrix_units(const MatmulProblem& problem, const Target& target, Ranking& ranking) {
  const MatmulSearch search(problem, target, ranking);
  const Scalar a = problem.a.scalar();
  if (a == f32 && !problem.fast)
    return search.offer_matrix_tiles(TiledKind::matrix_split, bf16, bf16);
  if (a != f16 && is_float(a) && problem.fast && target.matrix_shape(bf16, bf16) == nullptr &&
      weights_suit_f16(problem.b))
    return search.offer_matrix_tiles(TiledKind::matrix_f16, f16, f16);
  bool has_tf32 = false;
  if (a == f16 && !weights_suit_f16(problem.b) && !is_repacked(problem.b)) {
    // tf32 has the digits of f16 and the range of f32.
    has_tf32 = target.matrix_shape(f32, f32) != nullptr;
    ranking.distrust("warpgroup");
    if (!has_tf32) ranking.distrust("matrix");
  }
  const Scalar left = a == f32 ? bf16 : a;
  const Scalar right = is_integer(a) ? problem.b.scalar() : left;
  search.offer_matrix_tiles(TiledKind::matrix, has_tf32 ? f32 : left, has_tf32 ? f32 : right);
  // Only 16-bit tiles can be read transposed.
  if (target.warpgroup_products && (size_of(left) == 2 || problem.transpose_b))
    search.offer_matrix_tiles(TiledKind::warpgroup, left, right);
}

void offer_byte_units(const MatmulProblem& problem, const Target& target, Ranking& ranking) {
  const bool is_fp8 = problem.has_fp8_bytes;
  if (is_fp8 ? !problem.fast || !target.fp8_products : problem.block == 0) return;
  // Where there are warpgroups, ptxas makes f16 instructions of an fp8 `mma.sync`.
  const TiledKind kind = !is_fp8                     ? TiledKind::matrix_int8
                         : target.warpgroup_products ? TiledKind::warpgroup_fp8
                                                     : TiledKind::matrix_fp8;
  const MatmulProblem bytes = as_bytes(problem);
  MatmulSearch(bytes, target, ranking).offer_matrix_tiles(kind, bytes.a.scalar(), bytes.b.scalar());
}

}  // namespace

std::vector<Schedule> matmul_schedules(const MatmulProblem& given, const Target& target) {
  const MatmulProblem problem = planned(given);
  Ranking ranking;
  const MatmulSearch search(problem, target, ranking);
  search.offer_rows();
  search.offer_register_tiles();
  offer_matrix_units(problem, target, ranking);
  offer_byte_units(problem, target, ranking);

  std::vector<Schedule> cpu = {shared_by_weights(cpu_rows(problem, target), problem).to_schedule(),
                               cpu_tiles(problem, target).to_schedule()};
  // A tile's 64 accumulators spill from AVX2's 16 registers, which costs more than decoding twice
  // as often.
  if (usual_rows(problem) > 8 && (!problem.transpose_b || is_integer(problem.a.scalar())))
    std::swap(cpu[0], cpu[1]);
  std::vector<Schedule> all = ranking.best_of_each_kind();
  all.insert(target.cpu_class ? all.begin() : all.end(), cpu.begin(), cpu.end());
  return all;
}

}  // namespace heddle
