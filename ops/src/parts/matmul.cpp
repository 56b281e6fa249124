// The batches and the splits of K around a matmul's two loops.
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ops/parts.hpp"
#include "parts/matmul_loops.hpp"

namespace heddle {
namespace {

using namespace detail;

/// A matmul within one program.
struct Batches {
  explicit Batches(MatmulOperands given)
      : operands(std::move(given)),
        builder(operands.a.builder()),
        sum_type(is_integer(operands.a.type()) && is_integer(operands.b.type()) ? i32 : f32) {
    const Extents& y = operands.y.shape();
    if (y.size() < 2 || operands.a.shape().size() != y.size() ||
        operands.b.shape().size() != y.size())
      reject("a matmul's operands need the same number of axes, at least two");
    shape.assign(y.begin(), y.end() - 2);
  }

  /// Each split's sums, as [split,…,M,N].
  Scratch partials(uint32_t splits, Access access) const {
    Extents all = operands.y.shape();
    all.insert(all.begin(), Extent::of(builder, splits));
    return {builder, "partial_sums", access, sum_type, all};
  }

  /// This workgroup's matrices and its split. The grid's z runs over both.
  std::pair<Product, Expr> own(uint32_t splits) const {
    builder.grid(0, 0, product(builder, shape).value * splits);
    const Expr split = (builder.group_id(2) % splits).named("split");
    const Coords batch = unflatten(builder.group_id(2) / splits, shape);
    Coords share = batch;
    share.insert(share.begin(), split);
    return {{matrix_at(operands.a, batch), matrix_at(operands.b, batch), operands.transpose_b,
             splits == 1 ? matrix_at(operands.y, batch)
                         : matrix_at(partials(splits, Access::write).sink(), share),
             sum_type},
            split};
  }

  /// Adds the splits in order, so that a run gives the same bits every time.
  void merge(uint32_t splits) const {
    const Source shares = partials(splits, Access::read).source();
    const auto total = [&](Coords at, uint32_t count) {
      at.insert(at.begin(), 0);
      Expr sums = pack(shares.load(at, count));
      for (uint32_t split = 1; split < splits; ++split) {
        at[0] = split;
        sums = sums + pack(shares.load(at, count));
      }
      return Codes{unpack(sums)};
    };
    copy(Source(builder, sum_type, operands.y.shape(), 4, total), operands.y);
  }

  MatmulOperands operands;
  Builder& builder;
  Scalar sum_type;
  Extents shape;
};

}  // namespace

std::vector<Program> matmul(std::string_view name,
                            const std::function<MatmulOperands(Builder&)>& operands,
                            const Schedule& schedule) {
  Builder builder(name);
  const Batches batches(operands(builder));
  if (schedule.kind == "rows") {
    multiply_rows(batches.own(1).first, RowsSchedule::from(schedule));
    return {builder.finish()};
  }
  if (schedule.kind != "tiled" && schedule.kind != "matrix")
    reject("a matmul's schedule is of the kind rows, tiled or matrix, not '{}'", schedule.kind);
  const TiledSchedule tiled = TiledSchedule::from(schedule);
  const auto [own, split] = batches.own(tiled.splits);
  multiply_tiles(own, tiled, split);
  if (tiled.splits == 1) return {builder.finish()};

  Builder merger(std::string(name) + ".merge");
  Batches(operands(merger)).merge(tiled.splits);
  return {builder.finish(), merger.finish()};
}

}  // namespace heddle
