// The batches and the splits of K around a matmul's two loops.
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ops/parts.hpp"
#include "parts/matmul_loops.hpp"

namespace heddle {
namespace {

using namespace detail;

/// A matmul within one program.
struct Batches {
  explicit Batches(Multiplication given)
      : operands(std::move(given.operands)),
        factors(std::move(given.factors)),
        builder(operands.a.builder()),
        sum_type(Product{operands.a, {operands.b}, operands.transpose_b, operands.y, factors}
                     .sum_type()) {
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
    Factors own = factors;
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
    copy(Source(builder, sum_type, operands.y.shape(), 4, total), operands.y);
  }

  MatmulOperands operands;
  Factors factors;
  Builder& builder;
  Scalar sum_type;
  Extents shape;
};

}  // namespace

MatmulLoop::MatmulLoop(Builder& builder, const Schedule& schedule) {
  if (schedule.kind == "rows" || schedule.kind == "diagonal") {
    builder.set_workgroup({schedule_.emplace<RowsSchedule>(RowsSchedule::from(schedule)).threads});
    return;
  }
  if (schedule.kind != "tiled" && !is_for_matrix_units(schedule))
    reject(
        "a matmul's schedule is of the kind rows, diagonal, tiled, matrix or warpgroup, not '{}'",
        schedule.kind);
  builder.set_workgroup(
      {schedule_.emplace<TiledSchedule>(TiledSchedule::from(schedule)).threads()});
}

uint32_t MatmulLoop::rows() const {
  return std::visit([](const auto& schedule) { return schedule.m; }, schedule_);
}

uint32_t MatmulLoop::cols() const {
  const auto* few = std::get_if<RowsSchedule>(&schedule_);
  return few != nullptr ? few->threads / few->lanes * few->n : std::get<TiledSchedule>(schedule_).n;
}

uint32_t MatmulLoop::splits() const {
  const auto* tiled = std::get_if<TiledSchedule>(&schedule_);
  return tiled != nullptr ? tiled->splits : 1;
}

void MatmulLoop::run(const Product& product, const Share& share) {
  if (splits() > 1 && share.split.empty()) reject("it does not split K, so splits must be 1");
  if (const auto* few = std::get_if<RowsSchedule>(&schedule_)) {
    multiply_rows(product, *few, share);
  } else {
    multiply_tiles(product, std::get<TiledSchedule>(schedule_), share, panels_);
  }
}

std::vector<Program> matmul(std::string_view name,
                            const std::function<MatmulOperands(Builder&)>& operands,
                            const Schedule& schedule) {
  return multiply(
      name, [&](Builder& builder) { return Multiplication{operands(builder)}; }, schedule);
}

std::vector<Program> detail::multiply(std::string_view name,
                                      const std::function<Multiplication(Builder&)>& describe,
                                      const Schedule& schedule) {
  Builder builder(name);
  const Batches batches(describe(builder));
  MatmulLoop loop(builder, schedule);
  batches.multiply(loop);
  if (loop.splits() == 1) return {builder.finish()};

  Builder merger(std::string(name) + ".merge");
  Batches(describe(merger)).merge(loop.splits());
  return {builder.finish(), merger.finish()};
}

}  // namespace heddle
