// The rule that picks a matmul's schedule, and the batches around its two loops.
#include <algorithm>

#include "heddle/ops/parts.hpp"
#include "parts/matmul_loops.hpp"
#include "parts/panel.hpp"
#include "parts/settings.hpp"

namespace heddle {
namespace {

using namespace detail;

/// A CPU reads memory quickly only where all lanes read one address. So each lane owns whole
/// outputs, and all of them read the same activations.
RowsSchedule cpu_rows(const MatmulSizes& sizes, const Target& target) {
  const auto m = uint32_t(std::clamp<int64_t>(sizes.m, 1, 8));
  if (!sizes.transpose_b) return {lanes_of(target), 1, m, 4, 4};
  // Two blocks of 32 weights are a whole number of words in every GGUF format.
  return {lanes_of(target), 1, m, m <= 2 ? 4U : 2U, covering(sizes.k, 4, 64)};
}

TiledSchedule cpu_tiles(const MatmulSizes& sizes, const Target& target) {
  const uint32_t lanes = lanes_of(target);
  return {covering(sizes.m, 2, 16),
          covering(sizes.n, lanes, 4 * lanes),
          sizes.transpose_b ? covering(sizes.k, 4, 32) : 8,
          1,
          1,
          1,
          lanes,
          false};
}

/// A GPU wants neighbouring lanes on neighbouring bytes, so they split K where b runs along it.
RowsSchedule gpu_rows(const MatmulSizes& sizes) {
  const auto m = uint32_t(std::clamp<int64_t>(sizes.m, 1, 8));
  if (!sizes.transpose_b) return {128, covering(sizes.k / 16, 1, 16), m, 4, 4};
  const uint32_t step = covering(sizes.k / 32, 8, m <= 2 ? 32 : 16);
  return {128, covering(sizes.k / step, 4, 32), m, 2, step};
}

TiledSchedule gpu_tiles(const MatmulSizes& sizes, const Target& target) {
  const auto fits = [&](const TiledSchedule& tiles) {
    const uint64_t b =
        std::max(Panel::staged_bytes(tiles.n, tiles.k), Panel::staged_bytes(tiles.k, tiles.n));
    return tiles.threads() <= target.max_invocations &&
           Panel::staged_bytes(tiles.m, tiles.k) + b <= target.max_workgroup_bytes;
  };
  const auto fills_device = [&](const TiledSchedule& tiles) {
    return sizes.m >= tiles.m && double(sizes.batch) * double(divide_up(sizes.m, tiles.m) *
                                                              divide_up(sizes.n, tiles.n)) >=
                                     target.compute_units;
  };
  for (const TiledSchedule& tiles : {TiledSchedule{128, 128, 16, 4, 2, 4, 8, true},
                                     TiledSchedule{64, 64, 16, 2, 2, 4, 8, true}}) {
    if (fits(tiles) && fills_device(tiles)) return tiles;
  }
  return {32, 32, 32, 2, 2, 4, 8, true};
}

}  // namespace

std::vector<Schedule> matmul_schedules(const MatmulSizes& given, const Target& target) {
  MatmulSizes sizes = given;
  if (sizes.batch_invariant) {
    sizes.batch = 1;
    sizes.m = 32;
  }
  std::vector<Schedule> cpu = {cpu_rows(sizes, target).to_schedule(),
                               cpu_tiles(sizes, target).to_schedule()};
  std::vector<Schedule> gpu = {gpu_rows(sizes).to_schedule(),
                               gpu_tiles(sizes, target).to_schedule()};
  if (sizes.m > 8) {
    std::swap(cpu[0], cpu[1]);
    std::swap(gpu[0], gpu[1]);
  }
  if (target.cpu_class) return {cpu[0], cpu[1], gpu[0], gpu[1]};
  return {gpu[0], gpu[1], cpu[0], cpu[1]};
}

void matmul(const Source& a, const Source& b, bool transpose_b, const Sink& y,
            const Schedule& schedule) {
  if (a.shape().size() < 2 || a.shape().size() != b.shape().size() ||
      a.shape().size() != y.shape().size()) {
    reject("a matmul's operands need the same number of axes, at least two");
  }
  Builder& builder = a.builder();
  const std::span batch_shape(y.shape().begin(), y.shape().end() - 2);
  builder.grid(0, 0, product(builder, batch_shape).value);
  const Coords batch = unflatten(builder.group_id(2), batch_shape);
  const Product matrices{matrix_at(a, batch), matrix_at(b, batch), transpose_b, matrix_at(y, batch),
                         is_integer(a.type()) && is_integer(b.type()) ? i32 : f32};
  if (schedule.kind == "rows") return multiply_rows(matrices, RowsSchedule::from(schedule));
  if (schedule.kind == "tiled") return multiply_tiles(matrices, TiledSchedule::from(schedule));
  reject("a matmul's schedule is of the kind rows or tiled, not '{}'", schedule.kind);
}

}  // namespace heddle
