// The batches and the splits of K around a matmul's two loops.
#include "loops/matmul_loops.hpp"
#include "reject.hpp"

namespace heddle {
namespace {

using namespace ops;

bool is_for_few_rows(const Schedule& schedule) {
  return schedule.kind == "rows" || schedule.kind == "diagonal";
}

/// A matmul within one program.
struct Batches {
  explicit Batches(MatmulOperands given)
      : operands(std::move(given)),
        builder(operands.a.builder()),
        accumulator_type(
            Product{operands.a, {operands.b}, operands.transpose_b, operands.y, operands.options}
                .accumulator_type()) {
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
    return {builder, "partial_sums", access, accumulator_type, all};
  }

  /// The grid's z runs over the matrices and their splits.
  void multiply(MatmulLoop& loop) const {
    const uint32_t splits = loop.splits();
    builder.grid(0, 0, product(builder, shape).value * splits);
    const Expr split = (builder.group_id(2) % splits).named("split");
    const Coords batch = unflatten(builder.group_id(2) / splits, shape);
    Coords share = batch;
    share.insert(share.begin(), split);
    const Sink y = splits == 1 ? matrix_at(operands.y, batch)
                               : matrix_at(partials(splits, Access::write).sink(), share);
    builder.grid(ceil_div(y.extent(1).value, loop.cols()), ceil_div(y.extent(0).value, loop.rows()),
                 0);
    MatmulOptions own = operands.options;
    if (own.seen) own.seen = matrix_at(*own.seen, batch);
    loop.run({matrix_at(operands.a, batch),
              {matrix_at(operands.b, batch)},
              operands.transpose_b,
              y,
              own},
             {builder.group_id(1), builder.group_id(0), split});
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
    copy(Source(builder, accumulator_type, operands.y.shape(), 4, total), operands.y);
  }

  MatmulOperands operands;
  Builder& builder;
  Scalar accumulator_type;
  Extents shape;
};

}  // namespace

MatmulLoop::MatmulLoop(Builder& builder, const Schedule& schedule) : schedule_(schedule) {
  if (is_for_few_rows(schedule)) {
    const RowsSchedule few = RowsSchedule::from(schedule);
    builder.set_workgroup({few.threads});
    rows_ = few.m;
    cols_ = few.threads / few.lanes * few.n;
    return;
  }
  if (schedule.kind != "tiled" && !is_for_matrix_units(schedule))
    reject(
        "a matmul's schedule is of the kind rows, diagonal, tiled, matrix or warpgroup, not '{}'",
        schedule.kind);
  const TiledSchedule tiled = TiledSchedule::from(schedule);
  builder.set_workgroup({tiled.threads()});
  rows_ = tiled.m;
  cols_ = tiled.n;
  splits_ = tiled.splits;
}

void MatmulLoop::run(const Product& product, const TileCoord& tile) {
  if (product.b.empty()) reject("a product needs a `b`");
  if (splits_ > 1 && tile.split.empty()) reject("it does not split K, so splits must be 1");
  if (is_for_few_rows(schedule_))
    return multiply_rows(product, RowsSchedule::from(schedule_), tile);
  multiply_tiles(product, TiledSchedule::from(schedule_), tile, loaders_);
}

std::vector<Program> matmul(std::string_view name,
                            const std::function<MatmulOperands(Builder&)>& operands,
                            const Schedule& schedule) {
  Builder builder(name);
  const Batches batches(operands(builder));
  MatmulLoop loop(builder, schedule);
  batches.multiply(loop);
  if (loop.splits() == 1) return {builder.finish()};

  Builder merger(std::string(name) + ".merge");
  Batches(operands(merger)).merge(loop.splits());
  return {builder.finish(), merger.finish()};
}

}  // namespace heddle
