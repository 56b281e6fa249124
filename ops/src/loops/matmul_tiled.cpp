#include <algorithm>
#include <numeric>

#include "loops/limits.hpp"
#include "loops/matmul_loops.hpp"
#include "loops/narrowing.hpp"
#include "loops/redo.hpp"

namespace heddle::ops {
namespace {

/// As many 16-bit activations as a lane loads at once.
constexpr uint32_t kSliceLength = 8;

/// For the kinds that only CUDA has, refuses the operands that its matrix units could not take.
void check_operands(const Product& product, const TiledSchedule& schedule) {
  const Scalar type = schedule.held_type(product.a.type(), product.activations());
  if (schedule.fp8 && !product.is_fp8()) reject("it needs fp8 codes on both sides");
  if (size_of(type) > 2) reject("it multiplies f16, bf16 or bytes, not {}", to_string(type));
  if (size_of(type) == 1 && !product.transpose_b) reject("for bytes it needs b as [N,K]");
  const uint32_t word = 4 / size_of(type);
  if (schedule.depth < word || (schedule.depth > word && !schedule.direct))
    reject("depth must be {}, or with direct at least that", word);
  if (schedule.k * size_of(type) < kWarpgroupDepthBytes)
    reject("k must be at least {}", kWarpgroupDepthBytes / size_of(type));
  limit_accumulators(product.b.size() * schedule.m * schedule.n / schedule.threads(),
                     schedule.threads());
}

class TiledLoop {
 public:
  TiledLoop(const Product& product, const TiledSchedule& schedule, const TileCoord& tile,
            std::vector<TileLoader>& loaders)
      : product_(product),
        schedule_(schedule),
        builder_(product.a.builder()),
        rows_(schedule.m / schedule.warps_m),
        cols_(schedule.n / schedule.warps_n),
        layout_(choose_layout()),
        narrowings_(narrow_operands()),
        a_(loader(loaders, 0)),
        fragment_(Type::fragment(Role::accumulator, product.accumulator_type(),
                                 schedule.direct ? cols_ : rows_,
                                 schedule.direct ? rows_ : cols_)) {
    for (size_t i = 1; i <= product.b.size(); ++i) b_.push_back(loader(loaders, i));
    set_spread(builder_, layout_);
    first_row_ = (tile.row * schedule.m).named("first_row");
    first_col_ = (tile.col * schedule.n).named("first_col");
    warp_row_ = (team_index(builder_) / schedule.warps_n * rows_).named("team_row");
    warp_col_ = (team_index(builder_) % schedule.warps_n * cols_).named("team_col");
  }

  void run(Expr split) {
    const bool transposed = product_.transpose_b;
    const Expr depth = product_.a.extent(1).value;
    const Expr share = ceil_div(depth, schedule_.k * schedule_.splits) * schedule_.k;
    const Expr start = split * share;
    std::vector<Var> accumulators;
    while (accumulators.size() < b_.size())
      accumulators.push_back(builder_.var(fill(builder_, fragment_, 0), "sum"));
    const PipelinedLoop pipeline{
        start,
        schedule_.splits == 1 ? depth : min(start + share, depth),
        schedule_.k,
        schedule_.stages,
        schedule_.stages == 0 || !schedule_.prefetch ? Prefetch::none : Prefetch::next_round,
        schedule_.warpgroups};
    pipeline.run(
        [&](Expr k, Expr stage) {
          builder_.region("load a", [&] { a_.fill(first_row_, k, stage); });
          builder_.region("load b", [&] {
            for (const TileLoader& b : b_)
              b.fill(transposed ? first_col_ : k, transposed ? k : first_col_, stage);
          });
        },
        [&](Expr k, Expr stage) {
          a_.look_at(first_row_, k.named("k"), stage);
          for (TileLoader& b : b_)
            b.look_at(transposed ? first_col_ : k, transposed ? k : first_col_, stage);
          // Unrolled, it lets a driver load all of the tile at once, and spill.
          builder_.loop(
              0, schedule_.k, step(), [&](Expr at) { multiply(at, accumulators); }, Unroll::never);
        });
    std::vector<Expr> results = values_of(accumulators);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = restored(results[i], narrowings_[1 + i]);
    builder_.region("store", [&] { store(results); });
    if (may_overflow()) builder_.region("redo", [&] { redo(results, start, pipeline.end); });
  }

 private:
  Scalar held_type(const Source& matrix) const {
    return schedule_.held_type(matrix.type(), product_.activations());
  }

  std::vector<Narrowing> narrow_operands() const {
    using enum Narrowing::Boost;
    const Source& a = product_.a;
    std::vector<Narrowing> all = {product_.options.a_is_softmax
                                      ? Narrowing::of_weights(a, held_type(a))
                                      : Narrowing(a, held_type(a), each_row)};
    for (const Source& b : product_.b)
      all.emplace_back(b, held_type(b), product_.transpose_b ? each_row : fixed);
    return all;
  }

  /// Whether a sum may not be finite where the plain formula's is.
  bool may_overflow() const {
    if (product_.options.seen) return true;
    // Matrix units round even an f32.
    return schedule_.uses_matrix_units() &&
           (held_type(product_.a) == f32 || std::ranges::any_of(narrowings_, &Narrowing::rounds));
  }

  /// That of `a`, and then of each `b`.
  TileLoader loader(std::vector<TileLoader>& made, size_t index) const {
    const Source matrix = narrowings_[index].source();
    if (index < made.size()) {
      made[index].take_from(matrix);
      return made[index];
    }
    return made.emplace_back(
        matrix, index == 0 ? "a_tile" : "b_tile", held_type(matrix),
        index == 0 ? schedule_.a_staging() : schedule_.b_staging(product_.transpose_b), layout_);
  }

  /// Whether a lane's vector along K is multiplied in slices, out of order, to spare registers.
  bool is_sliced() const {
    return schedule_.direct && !schedule_.warpgroups && schedule_.stages != 0 && rows_ >= 128 &&
           schedule_.depth >= 4 * kSliceLength &&
           schedule_.k >= schedule_.across * schedule_.depth && size_of(held_type(product_.a)) == 2;
  }

  Spread choose_layout() const {
    if (schedule_.uses_matrix_units()) {
      return {schedule_.down, schedule_.across, schedule_.width,
              is_sliced() ? kSliceLength : schedule_.depth};
    }
    // A lane's columns come in vectors only where b's memory runs that way.
    return {schedule_.down, schedule_.across,
            product_.transpose_b ? 1 : std::gcd(cols_ / schedule_.across, 4U)};
  }

  /// From a tile, FMAs take one vector of K at a time. Decoding their own, lanes take whole blocks.
  uint32_t step() const {
    if (schedule_.stages == 0 || schedule_.uses_matrix_units()) return schedule_.k;
    return std::min(schedule_.k, size_of(held_type(product_.a)) == 1 ? 8U : 4U);
  }

  /// Adds the product of fragments of the two operands, which `direct` makes transposed.
  Expr add_product(Expr a, Expr b, Expr accumulators) const {
    std::array fp8 = product_.options.fp8;
    if (schedule_.direct) {
      std::swap(a, b);
      std::swap(fp8[0], fp8[1]);
    }
    if (product_.is_fp8()) return multiply_add_fp8(a, b, accumulators, fp8);
    // The rule offers matrix units for f32 only under precision=fast, or for f16 activations, which
    // have no more digits than tf32.
    return multiply_add(a, b, accumulators,
                        schedule_.uses_matrix_units() ? Precision::fast : Precision::exact);
  }

  void multiply(Expr at, const std::vector<Var>& accumulators) const {
    const bool transposed = product_.transpose_b;
    const std::vector<Expr> before = values_of(accumulators);
    if (is_sliced()) return multiply_slices(before, accumulators);
    if (schedule_.direct) {
      std::vector<Expr> weights;
      for (const TileLoader& b : b_)
        weights.push_back(b.fragment(Role::a, cols_, step(), warp_col_, at));
      const Expr a = a_.fragment(Role::b, step(), rows_, warp_row_, at, true);
      for (size_t i = 0; i < accumulators.size(); ++i)
        accumulators[i].set(add_product(a, weights[i], before[i]));
      return;
    }
    const Expr a = a_.fragment(Role::a, rows_, step(), warp_row_, at);
    for (size_t i = 0; i < accumulators.size(); ++i) {
      const Expr b = b_[i].fragment(Role::b, step(), cols_, transposed ? warp_col_ : at,
                                    transposed ? at : warp_col_, transposed);
      accumulators[i].set(add_product(a, b, before[i]));
    }
  }

  /// A byte of a GGUF block holds weights that are half a block apart. The two halves take turns,
  /// so that each byte is soon done with, and its register is free.
  void multiply_slices(std::vector<Expr> values, const std::vector<Var>& accumulators) const {
    const uint32_t depth = schedule_.depth;
    for (uint32_t iteration = 0; iteration < depth / kSliceLength; ++iteration) {
      const TileLoader::Slice slice{iteration / 2 * kSliceLength + iteration % 2 * depth / 2,
                                    depth};
      const Expr a = a_.slice(Role::b, rows_, warp_row_, slice);
      for (size_t i = 0; i < b_.size(); ++i)
        values[i] = multiply_add(b_[i].slice(Role::a, cols_, warp_col_, slice), a, values[i]);
    }
    for (size_t i = 0; i < accumulators.size(); ++i) accumulators[i].set(values[i]);
  }

  static std::vector<Expr> values_of(const std::vector<Var>& variables) {
    std::vector<Expr> values;
    for (const Var& variable : variables) values.push_back(variable.get());
    return values;
  }

  // In the output.
  Expr row_at(const Site& at) const {
    return first_row_ + warp_row_ + (schedule_.direct ? at.col() : at.row());
  }
  Expr col_at(const Site& at) const {
    return first_col_ + warp_col_ + (schedule_.direct ? at.row() : at.col());
  }

  static Expr of_each(const std::vector<Expr>& accumulators, const Site& at, uint32_t offset = 0) {
    std::vector<Expr> values;
    for (const Expr& sum : accumulators) values.push_back(at(sum, offset));
    return pack(values);
  }

  /// The sums with one `b`, less their boosts.
  Expr restored(Expr accumulators, const Narrowing& b) const {
    const Narrowing& a = narrowings_[0];
    if (!a.boosts() && !b.boosts()) return accumulators;
    const Var held = builder_.var(accumulators, "sum");
    builder_.if_(product_.a.extent(1).value > 0, [&] {
      held.set(generate(builder_, fragment_, [&](const Site& at) {
        return b.restore(a.restore(at(accumulators), row_at(at)), col_at(at));
      }));
    });
    return held.get();
  }

  void redo(const std::vector<Expr>& accumulators, Expr start, Expr end) const {
    const auto each = [&](const Accumulators::Visit& body) {
      visit(builder_, fragment_, {},
            [&](const Site& at) { body(of_each(accumulators, at), row_at(at), col_at(at)); });
    };
    redo_sums(product_, {start, end, schedule_.k, each});
  }

  void store(const std::vector<Expr>& accumulators) const {
    const uint32_t length = schedule_.direct ? 1 : layout_.run;
    visit(builder_, fragment_, {length}, [&](const Site& at) {
      std::vector<Expr> values;
      for (uint32_t i = 0; i < length; ++i) values.push_back(of_each(accumulators, at, i));
      product_.y.store_clipped({row_at(at), col_at(at)}, values);
    });
  }

  const Product& product_;
  TiledSchedule schedule_;
  Builder& builder_;
  uint32_t rows_, cols_;  ///< Of the output, for each warp.
  Spread layout_;
  std::vector<Narrowing> narrowings_;  ///< Of `a`, and then of each `b`.
  TileLoader a_;
  std::vector<TileLoader> b_;
  Type fragment_;
  Expr first_row_, first_col_, warp_row_, warp_col_;
};

}  // namespace

void multiply_tiles(const Product& product, const TiledSchedule& schedule, const TileCoord& tile,
                    std::vector<TileLoader>& loaders) {
  if (schedule.direct && !product.transpose_b) reject("direct needs b as [N,K]");
  if (schedule.warpgroups || schedule.fp8) check_operands(product, schedule);
  TiledLoop(product, schedule, tile, loaders)
      .run(tile.split.empty() ? product.a.builder().constant(u32, 0) : tile.split);
}

}  // namespace heddle::ops
