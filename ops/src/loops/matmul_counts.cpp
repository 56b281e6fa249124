#include "loops/matmul_counts.hpp"

#include <algorithm>
#include <cmath>

#include "heddle/ops/schedules.hpp"
#include "loops/ranking.hpp"

namespace heddle::ops {
namespace {

constexpr double kLanes = 32;
/// What `ldmatrix` and a lane's widest access move, and the operations of an m16n8k16.
constexpr double kMatrixLoadBytes = 512, kVectorBytes = 16, kInstructionFlops = 4096;
constexpr double kLoopInstructions = 30;
/// Those of splitting an f32 into terms.
constexpr double kSplitInstructions = 10;

/// The instructions that make one value of a format by its own definition.
double plain_decoding(const OperandFacts& operand) {
  if (operand.is_widened) return 7;
  if (operand.is_plain) return operand.type == f32 ? 0.5 : 1;
  if (operand.is_repacked) return 12;
  return operand.encoding && operand.encoding->block == 0 && operand.has_one_plane ? 4 : 7;
}

uint32_t group_of(const Encoding& encoding) {
  return encoding.group == 0 ? kUnitDepth : std::min(encoding.group, kUnitDepth);
}

/// Those that make one repacked weight, as `UnitLane` does. With `cols`, scales are applied late,
/// to that many columns of sums.
double paired_decoding(const Encoding& encoding, Scalar type, double cols) {
  using enum Encoding::Code;
  const bool is_integer = encoding.code == signed_integer || encoding.code == unsigned_integer;
  const double levels = !is_integer                          ? (encoding.bits == 8 ? 3.3 : 2.6)
                        : std::has_single_bit(encoding.bits) ? 1.3
                                                             : 2;
  if (encoding.scale == Encoding::Scale::none) return levels;
  const double parts = encoding.has_offset ? 2 : 1;
  const double groups = 4.0 / group_of(encoding);
  const double scales = groups * parts * (encoding.block != 0 ? 5 : 1.5);
  if (cols != 0) return levels + scales + groups * parts * cols / 4;
  const bool in_pairs = encoding.scale == Encoding::Scale::float16 && encoding.block == 0 &&
                        !encoding.has_offset && (type == f16 || encoding.bits <= 4);
  return levels + scales + (!in_pairs ? 2.3 : type == f16 ? 0.6 : 1.6);
}

uint32_t terms_of(const OperandFacts& operand) {
  return operand.is_repacked || operand.type == bf16 ? 1 : operand.type == f16 ? 2 : 3;
}

}  // namespace

MatmulProblem as_bytes(MatmulProblem problem) {
  problem.a = problem.b = problem.has_fp8_bytes ? u8 : i8;
  problem.is_copyable = problem.has_fp8_bytes;
  problem.has_float_codes = false;
  return problem;
}

OperandFacts::OperandFacts(const Element& element)
    : type(element.scalar()),
      bytes(0),
      is_plain(element.format() == nullptr),
      is_repacked(ops::is_repacked(element)),
      has_one_plane(planes_of(element).size() == 1),
      encoding(is_plain ? std::nullopt : element.format()->encoding()),
      load_width(is_plain || element.format()->scheme() != nullptr ? 16 : 4) {
  for (const Plane& plane : planes_of(element)) {
    double own = plane.single ? 0 : plane.elements_per_block * size_of(plane.type);
    for (const uint32_t values : plane.block) own = values == Plane::kWhole ? 0 : own / values;
    bytes += own;
  }
}

// The widest take most registers. But those that need more range than f16 has come before them, and
// so do those that are not repacked, as they take more workgroup memory.
Element most_demanding(const Element& x, std::span<const Element> weights) {
  return std::ranges::max(weights, {}, [&](const Element& element) {
    return std::tuple(x == f16 && !weights_suit_f16(element), !is_repacked(element),
                      OperandFacts(element).bytes);
  });
}

/// One operand's part of a trip.
struct MatmulCounter::Side {
  double loaded = 0;  ///< Bytes, for the workgroup.
  double staged = 0;  ///< Those of one stage.

  bool is_copied = false;
  // For each value, as it is staged and as a subgroup takes it from there.
  double filling = 0, reading = 0, read_bytes = 0;
};

MatmulCounter::MatmulCounter(const MatmulProblem& problem, const Target& target)
    : problem_(problem),
      target_(target),
      a_(problem.a),
      b_(problem.b),
      rows_(double(problem.batch) *
            (problem.mean_rows > 0 ? problem.mean_rows : double(problem.m))),
      matrices_(row_tiles(1U << 30)),
      l2_bytes_(CostModel(target).l2_bytes()) {
  a_.is_widened = b_.is_widened = problem.has_float_codes;
}

double MatmulCounter::row_tiles(uint32_t rows) const {
  const double mean = problem_.mean_rows;
  if (mean <= 0) return double(problem_.batch) * double(divide_up(problem_.m, rows));
  // Each of `m` rows falls to a matrix by chance. It needs one more tile for each multiple of
  // `rows` that their number passes.
  const double chance = std::min(mean / double(std::max<int64_t>(problem_.m, 1)), 1.0);
  const double spread = std::sqrt(2 * mean * (1 - chance)) + 1e-9;
  const double certain = std::floor(std::max(mean - 4 * spread, 0.0) / rows);
  double tiles = 1 - std::pow(1 - chance, double(problem_.m)) + certain;
  for (auto count = int64_t(certain) + 1; double(count * rows) < mean + 4 * spread; ++count)
    tiles += std::erfc((double(count * rows) + 0.5 - mean) / spread) / 2;
  return double(problem_.batch) * tiles;
}

bool MatmulCounter::can_copy(const OperandFacts& operand) const {
  const int64_t size = size_of(operand.type);
  return target_.async_copies && problem_.is_copyable && operand.is_plain &&
         problem_.k * size % 4 == 0 && (problem_.transpose_b || problem_.n * size % 4 == 0);
}

bool MatmulCounter::copies(const TiledSchedule& schedule) const {
  TiledSchedule staged = schedule;
  staged.stages = 2;
  return activations(staged).is_copied || weights(staged).is_copied;
}

MatmulCounter::Side MatmulCounter::activations(const TiledSchedule& schedule) const {
  const Scalar held = schedule.held_type(a_.type, a_.type);
  const Scalar stored = schedule.rounded ? bf16 : a_.type;
  const bool must_lie_ready = schedule.uses_warpgroups() && schedule.direct;
  Side side{.is_copied = schedule.stages > 1 && (schedule.rounded || can_copy(a_)) &&
                         (stored == held || !must_lie_ready)};
  const Scalar staged = side.is_copied ? stored : held;
  const double rows = std::min<double>(schedule.m, std::ceil(rows_ / std::max(matrices_, 1.0)));
  side.loaded = rows * schedule.k * (schedule.rounded ? 2 : a_.bytes);
  side.staged = schedule.for_tiles().bytes_of(size_of(held) > size_of(staged) ? held : staged,
                                              {schedule.m, schedule.k});
  side.filling = side.is_copied ? 3 * size_of(staged) / kVectorBytes : plain_decoding(a_) + 1;
  side.read_bytes = size_of(staged);
  const bool splits = schedule.kind == TiledSchedule::Kind::matrix_split;
  side.reading = splits ? kSplitInstructions : staged != held ? 1 : 0;
  return side;
}

MatmulCounter::Side MatmulCounter::weights(const TiledSchedule& schedule) const {
  const Scalar held = schedule.held_type(b_.type, a_.type);
  const TileSchedule tiles = schedule.for_tiles();
  const bool splits = schedule.kind == TiledSchedule::Kind::matrix_split;
  Side side{.loaded = b_.bytes * schedule.n * schedule.k};
  if (schedule.direct && b_.is_repacked) {
    side.is_copied = schedule.stages > 1;
    side.staged = side.loaded;
    side.filling = 3 * b_.bytes / kVectorBytes;
    side.read_bytes = b_.bytes;
    side.reading = paired_decoding(b_.encoding.value(), held,
                                   schedule.late || splits ? schedule.m / schedule.warps_m : 0);
    return side;
  }
  if (schedule.direct && !splits && schedule.lanes.depth * size_of(held) > 4) {
    side.reading = plain_decoding(b_);
    return side;
  }
  const bool must_lie_ready = schedule.uses_warpgroups() && !schedule.direct;
  side.is_copied = schedule.stages > 1 && can_copy(b_) && (b_.type == held || !must_lie_ready);
  const Scalar staged = side.is_copied ? b_.type : held;
  // Whichever way b lies, so that one schedule can serve two products.
  side.staged = std::max(tiles.bytes_of(staged, {schedule.n, schedule.k}),
                         tiles.bytes_of(staged, {schedule.k, schedule.n}));
  // It may turn out to be converted on its way in, or to be decoded after it has been copied.
  if (size_of(held) > size_of(staged)) side.staged *= 2;
  if (!b_.is_plain && schedule.stages > 1)
    side.staged = std::max(side.staged, side.loaded + side.staged / schedule.stages);
  side.filling = side.is_copied ? 3 * b_.bytes / kVectorBytes : plain_decoding(b_) + 1;
  side.read_bytes = size_of(staged);
  side.reading = splits ? kSplitInstructions * (terms_of(b_) - 1) / 2 : staged != held ? 1.5 : 0;
  return side;
}

void MatmulCounter::add_least(KernelCounts& counts) const {
  const auto n = double(problem_.n);
  const auto k = double(problem_.k);
  const double output = size_of(a_.type) == 1 ? 2 : size_of(a_.type);
  counts.least_bytes =
      matrices_ * problem_.weights * n * k * b_.bytes + rows_ * (k * a_.bytes + n * output);
  counts.least_matrix_flops =
      2 * rows_ * problem_.weights * n * k / (size_of(a_.type) == 1 ? 2 : 1);
  counts.memory_bytes = counts.least_bytes;
}

KernelCounts MatmulCounter::of(const RowsSchedule& schedule) const {
  const double weights = double(problem_.weights) * schedule.n * schedule.step;
  const double values = double(schedule.m) * schedule.step;
  const double tiles = row_tiles(schedule.m);
  KernelCounts counts{
      .workgroups = int64_t(std::ceil(tiles)) * divide_up(problem_.n, schedule.cols()),
      .trips = divide_up(problem_.k, int64_t{schedule.lanes} * schedule.step),
      .invocations = schedule.threads,
      .subgroups = uint32_t(divide_up(schedule.threads, 32)),
      .registers = std::min(uint32_t(32 + weights * b_.bytes / 4 + values / 2), 255U),
      // The workgroups of a unit share the activations in its L1.
      .loaded_bytes = weights * schedule.threads * b_.bytes,
      .load_width = b_.load_width,
      .instructions = weights * (plain_decoding(b_) + schedule.m) + values * plain_decoding(a_),
      .multiply_adds = weights * schedule.m,
      .shared_traffic = kLanes * (weights * b_.bytes + values * a_.bytes),
      .weights = uint32_t(weights),
      .tile_instructions = 50 + 12.0 * problem_.weights * schedule.m * schedule.n};
  add_least(counts);
  // Each tile of rows reads the weights again.
  const double all = problem_.weights * b_.bytes * double(problem_.n) * double(problem_.k);
  if (all > l2_bytes_) counts.memory_bytes += (tiles - matrices_) * all;
  return counts;
}

/// One subgroup's part of a trip. Those of a warpgroup share the rows of the product as it is made.
struct MatmulCounter::Part {
  Part(const MatmulCounter& counter, const TiledSchedule& tiled)
      : schedule(tiled),
        a(counter.activations(tiled)),
        b(counter.weights(tiled)),
        count(counter.problem_.weights),
        subgroups(std::max(tiled.for_tiles().consumers() / kLanes, 1.0)),
        sharers(tiled.uses_warpgroups() ? 4 : 1),
        m(double(tiled.m) / tiled.warps_m / (tiled.direct ? 1 : sharers)),
        n(double(tiled.n) / tiled.warps_n / (tiled.direct ? sharers : 1)),
        depth(double(tiled.k) / tiled.layers),
        sums(count * m * n / kLanes),
        splits(tiled.kind == TiledSchedule::Kind::matrix_split),
        takes_units(tiled.direct && counter.b_.is_repacked),
        is_late(takes_units && (tiled.late || splits)),
        scales_blocks(counter.problem_.block != 0 && size_of(counter.a_.type) == 1),
        is_cooperative(counter.target_.api == Api::vulkan && tiled.uses_matrix_units()) {}

  const TiledSchedule& schedule;
  Side a, b;
  double count;  ///< Of weights.
  double subgroups, sharers, m, n, depth;
  double sums;  ///< Of a lane.
  bool splits, takes_units, is_late, scales_blocks, is_cooperative;
};

uint32_t MatmulCounter::shared_bytes(const Part& part) const {
  const TiledSchedule& schedule = part.schedule;
  double bytes = schedule.stages * (part.a.staged + part.count * problem_.formats * part.b.staged);
  if (schedule.layers > 1) bytes += 4.0 * schedule.layers * (schedule.m + 8) * (schedule.n + 8);
  if (part.is_cooperative) bytes += part.subgroups * scratch_bytes(target_.matrix_shapes[0]);
  return uint32_t(bytes) + (schedule.uses_warpgroups() ? 2048 : 0);
}

void MatmulCounter::count_loads(const Part& part, KernelCounts& counts) const {
  const TiledSchedule& schedule = part.schedule;
  const Side& a = part.a;
  const Side& b = part.b;
  counts.loaded_bytes = a.loaded + part.count * b.loaded;
  if (!b.is_copied) counts.load_width = b_.load_width;
  const bool runs_ahead = a.is_copied && b.is_copied;
  if (runs_ahead || (b.is_copied && a.loaded < b.loaded)) counts.trips_ahead = schedule.stages - 1;
  if (!schedule.producer) counts.barriers = schedule.stages == 1 ? 2 : 1;

  const double steps = part.count * part.depth;
  const double read =
      steps * (schedule.direct ? part.m * a.read_bytes / part.sharers + part.n * b.read_bytes
                               : part.m * a.read_bytes + part.n * b.read_bytes / part.sharers);
  counts.shared_traffic = read + (a.staged + part.count * b.staged) / part.subgroups;
  counts.instructions += steps * (part.m * a.reading + part.n * b.reading) / kLanes;
  if (!counts.on_warpgroups) counts.instructions += read / kMatrixLoadBytes;
  if (!schedule.producer || !runs_ahead)
    counts.instructions += (schedule.m * a.filling + part.count * schedule.n * b.filling) *
                           schedule.k / part.subgroups / kLanes;
  if (schedule.direct && !b_.is_plain) counts.weights = uint32_t(steps * part.n / kLanes);
}

void MatmulCounter::count_products(const Part& part, KernelCounts& counts) const {
  const TiledSchedule& schedule = part.schedule;
  if (part.scales_blocks)
    counts.instructions += (3 * part.sums + (schedule.direct ? part.m : part.n)) *
                           std::max(part.depth / problem_.block, 1.0);
  if (schedule.is_fp8()) counts.instructions += part.sums;
  const Scalar held = schedule.held_type(a_.type, a_.type);
  if (!schedule.uses_matrix_units()) {
    counts.multiply_adds =
        part.sums * part.depth / (size_of(held) == 1 && target_.int8_dot ? 4 : 1);
    counts.instructions += counts.multiply_adds;
    return;
  }
  const double split_products = terms_of(b_) == 1 ? 3 : 3 + terms_of(b_);
  const double rows = part.n + (part.is_late && b_.encoding.value().has_offset ? 16 : 0);
  counts.matrix_flops = 2 * part.count * part.m * rows * part.depth *
                        (part.splits ? split_products : size_of(held) / 2.0);
  if (!counts.on_warpgroups) counts.instructions += counts.matrix_flops / kInstructionFlops;
  // A warpgroup waits for the sums that it scales.
  if (counts.on_warpgroups && (part.is_late || schedule.is_fp8()))
    counts.dependent_instructions = counts.instructions;
}

/// The fragments of one step, and the sums that are made apart to be scaled.
double MatmulCounter::product_registers(const Part& part) const {
  const TiledSchedule& schedule = part.schedule;
  const bool scales = part.is_late || part.scales_blocks || schedule.is_fp8();
  double apart = scales ? part.sums / part.count : 0;
  if (schedule.uses_warpgroups())
    return apart + (schedule.direct ? 2 * part.n : 0) + (part.takes_units ? 2 * part.n : 0);
  if (part.is_cooperative) return apart + part.m + part.n;

  const double fragments = (schedule.direct ? part.n : part.m) * (part.splits ? 1 : 0.5) + 8;
  if (!part.takes_units) return apart + fragments;
  // A compiler overlaps short groups, and scales some of a long one's sums while it makes the rest.
  const uint32_t group = b_.encoding.value().group;
  apart *= group != 0 && group < kUnitDepth ? 1.75 : 0.5;
  // The more columns that a weight serves, the further ahead it decodes.
  const double rows = part.count * part.n;
  const double codes = std::min(2.5 * rows, 112.0) + (part.m < 64 ? -rows / 2 : 8);
  return apart + fragments + codes + (b_.bytes >= 1 ? rows / 2 : 0);
}

uint32_t MatmulCounter::registers(const Part& part) const {
  const TiledSchedule& schedule = part.schedule;
  // What is on its way to a stage. A producer holds a part at a time, in registers that the others
  // then lack.
  const double waiting = ((part.a.is_copied ? 0 : part.a.loaded) +
                          (part.b.is_copied ? 0 : part.count * part.b.loaded)) /
                         schedule.for_tiles().consumers() / (schedule.producer ? 16 : 4);
  const bool converts = a_.type == f32 && part.a.is_copied && !schedule.rounded && !part.splits;
  return uint32_t(40 + part.sums + waiting + (converts ? 16 : 0) + product_registers(part));
}

KernelCounts MatmulCounter::of_a_trip(const TiledSchedule& schedule) const {
  const Part part(*this, schedule);
  KernelCounts counts{.invocations = schedule.for_tiles().threads(),
                      .subgroups = uint32_t(part.subgroups),
                      .registers = registers(part),
                      .shared_bytes = shared_bytes(part),
                      .on_warpgroups = schedule.uses_warpgroups(),
                      .instructions = kLoopInstructions};
  count_loads(part, counts);
  count_products(part, counts);
  counts.tile_instructions =
      100 + part.sums * (schedule.direct ? 6 : 4) * (schedule.layers == 1 ? 1 : 2);
  return counts;
}

KernelCounts MatmulCounter::shared_out(KernelCounts counts, const TiledSchedule& schedule) const {
  const double down = row_tiles(schedule.m);
  const int64_t across = divide_up(problem_.n, schedule.n);
  const int64_t steps = divide_up(problem_.k, schedule.k);
  counts.trips = divide_up(steps, schedule.splits);
  counts.workgroups =
      int64_t(std::ceil(down)) * across * divide_up(steps, std::max<int64_t>(counts.trips, 1));
  if (schedule.resident != 0) {
    counts.tiles = divide_up(counts.workgroups, schedule.resident);
    counts.trips *= counts.tiles;
    counts.workgroups = std::min<int64_t>(counts.workgroups, schedule.resident);
  }
  add_least(counts);
  // Each band of rows reads the weights again, unless L2 still has them.
  const double all = problem_.weights * b_.bytes * double(problem_.n) * double(problem_.k);
  if (2 * all > l2_bytes_)
    counts.memory_bytes += (std::ceil(down / std::max(matrices_, 1.0) / schedule.band) - 1) *
                           matrices_ * all * (problem_.mean_rows > 0 ? 0 : 1);
  if (schedule.splits > 1) {
    // Each group of rows has room for a whole tile more.
    const double rows = rows_ + (problem_.mean_rows > 0 ? double(problem_.batch) * schedule.m : 0);
    counts.partial_bytes = 4 * rows * schedule.splits * problem_.weights * double(problem_.n);
    counts.other_bytes = 2 * counts.partial_bytes;
    ++counts.other_kernels;
  }
  if (schedule.rounded) {
    counts.other_bytes += (a_.bytes + 2) * double(problem_.m) * double(problem_.k);
    ++counts.other_kernels;
  }
  return counts;
}

KernelCounts MatmulCounter::of(const TiledSchedule& schedule) const {
  return shared_out(of_a_trip(schedule), schedule);
}

}  // namespace heddle::ops

heddle::Workload heddle::matmul_workload(const MatmulProblem& problem, const Target& target,
                                         const Schedule& schedule) {
  using namespace ops;
  const MatmulProblem own = schedule.kind.ends_with('8') ? as_bytes(problem) : problem;
  const MatmulCounter counter(own, target);
  const KernelCounts counts = schedule.kind == "rows" ? counter.of(RowsSchedule::from(schedule))
                                                      : counter.of(TiledSchedule::from(schedule));
  return CostModel(target).workload(as_compiled(counts));
}
