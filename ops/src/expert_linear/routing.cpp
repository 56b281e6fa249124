#include "expert_linear/routing.hpp"

#include "heddle/ir/profile.hpp"
#include "heddle/ops/rows.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle::ops::expert_linear {

// Sorting costs a launch, which a few tokens repay only if they are likely to share experts.
bool should_group(const OpCall& call, const Shape& ids, const Dim& experts) {
  const int64_t tokens = ids[0].size;
  return call.attributes.flag("batch_invariant") || tokens > 4 ||
         (tokens > 1 && 2 * planned_count(ids) > experts.size);
}

MatmulProblem routed_problem(const OpCall& call, const Element& x, const TensorType& weights,
                             bool grouped) {
  const int64_t pairs = planned_count(call.input("ids").shape);
  const int64_t experts = std::max<int64_t>(weights.dim(0).size, 1);
  return {.batch = grouped ? experts : pairs,
          .m = grouped ? std::max(call.input("ids").dim(0).size, divide_up(pairs, experts)) : 1,
          .n = weights.dim(1).size,
          .k = weights.dim(2).size,
          .transpose_b = true,
          .a = x,
          .b = weights.element,
          .batch_invariant = call.attributes.flag("batch_invariant"),
          .fast = is_fast(call),
          .is_copyable = !weights.dim(2).is_named() && !call.input("x").dim(-1).is_named(),
          .mean_rows = grouped ? double(pairs) / double(experts) : 0};
}

/// A tile's expert, its first place among the sorted pairs and its rows, padded to one load.
constexpr uint32_t kEntry = 4;

/// Of an expert whose pairs begin at `start`. Each has room for a short last tile.
Expr first_tile(Expr expert, Expr start, uint32_t tile_rows) { return start / tile_rows + expert; }

Scratch tile_table(Expr experts, Expr pairs, uint32_t tile_rows, Access access) {
  Builder& builder = experts.builder();
  return {builder,
          fmt::format("expert_tiles{}", tile_rows),
          access,
          u32,
          {{first_tile(experts + 1, pairs, tile_rows)}, Extent::of(builder, kEntry)}};
}

Scratch sorted_pairs(const Extent& pairs, Access access) {
  return {pairs.value.builder(), "sorted_pairs", access, u32, {pairs}};
}

Expr expert_of(const Source& ids, Expr experts, Expr pair) {
  return min(bitcast(u32, ids.as(i32).at(unflatten(pair, ids.shape()))), experts);
}

// A workgroup for each expert. It needs only to count the pairs before its own.
Program sort_pairs(const BuildContext& context, std::string_view name, const Dim& count,
                   const std::set<uint32_t>& tile_rows) {
  const uint32_t threads = profile_of(context.target).workgroup_size;
  Builder builder(name, {threads});
  const Source ids = context.source(builder, "ids");
  const Extent pairs = product(builder, ids.shape());
  const Expr experts = Extent::of(builder, count).value;
  builder.grid(experts + 1);
  const Expr expert = builder.group_id(0).named("expert");
  const Expr self = builder.local_index();
  const Expr each = ceil_div(pairs.value, threads);
  const auto own_pairs = [&](const Builder::IndexBody& body) {
    builder.loop(self * each, min((self + 1) * each, pairs.value), 1, body);
  };

  const Var lower = builder.var(0U, "lower");
  const Var equal = builder.var(0U, "equal");
  own_pairs([&](Expr pair) {
    const Expr other = expert_of(ids, experts, pair);
    lower.set(lower.get() + cast(u32, other < expert));
    equal.set(equal.get() + cast(u32, other == expert));
  });
  const Expr start = reduce_add(lower.get(), threads).named("start");
  const LaneSums own(equal.get(), self, threads);

  const Sink order = sorted_pairs(pairs, Access::write).sink();
  const Var place = builder.var(start + own.before, "place");
  own_pairs([&](Expr pair) {
    builder.if_(expert_of(ids, experts, pair) == expert, [&] {
      order.store({place.get()}, std::span(&pair, 1));
      place.set(place.get() + 1);
    });
  });
  for (const uint32_t height : tile_rows) {
    const Sink table = tile_table(experts, pairs.value, height, Access::write).sink();
    const Expr first = first_tile(expert, start, height);
    builder.loop(self, first_tile(expert + 1, start + own.all, height) - first, threads,
                 [&](Expr tile) {
                   const Expr done = min(tile * height, own.all);
                   const Expr rows = min(own.all - done, height);
                   table.store({first + tile, 0}, std::vector{expert, start + done, rows, rows});
                 });
  }
  return builder.finish();
}

RoutedTiles::RoutedTiles(const BuildContext& context, Builder& builder, const Dim& experts,
                         uint32_t tile_rows)
    : context_(context),
      ids_(extents_of(builder, context.call.input("ids").shape)),
      experts_(Extent::of(builder, experts).value),
      count_(product(builder, ids_)),
      most_rows_(Extent::of(builder, 1)) {
  if (!flag(context.schedule, "grouped")) {
    expert_ = std::bind_front(expert_of, context.source(builder, "ids"), experts_);
    rows_ = [one = most_rows_.value](Expr) { return one; };
    pair_ = [](Expr pair, Expr) { return pair; };
    return;
  }
  const Source table = tile_table(experts_, count_.value, tile_rows, Access::read).source();
  const auto entry = [table](size_t field, Expr tile) {
    return table.load({tile, 0}, kEntry)[field];
  };
  expert_ = std::bind_front(entry, 0);
  rows_ = std::bind_front(entry, 2);
  pair_ = [entry, order = sorted_pairs(count_, Access::read).source()](Expr tile, Expr row) {
    return order.at({entry(1, tile) + row});
  };
  count_ = table.extent(0);
  most_rows_ = Extent::of(builder, tile_rows);
}

Source RoutedTiles::chosen(const Source& weights) const {
  return weights.view(
      {count_, weights.extent(1), weights.extent(2)},
      [expert = expert_](const Coords& at) { return Coords{expert(at[0]), at[1], at[2]}; }, true);
}

std::function<Expr(Expr, const Coords&)> RoutedTiles::biased(std::string_view operand) const {
  return [bias = optional_source(context_, experts_.builder(), operand), expert = expert_](
             Expr sum, const Coords& at) {
    return bias ? sum + cast(f32, bias->at({expert(at[0]), at[2]})) : sum;
  };
}

Sink RoutedTiles::or_zeros(const Sink& own, const Sink& y) const {
  return {y.builder(), y.shape(), [*this, own, y](const Coords& at, std::span<const Expr> sums) {
            y.builder().if_(
                exists(at[0]), [&] { own.store(at, sums); },
                [&] { y.store(at, std::vector(sums.size(), y.builder().constant(f32, 0))); });
          }};
}

Products::Groups RoutedTiles::groups() const {
  return {[*this](const Source& a) { return gathered(a); }, rows_,
          [*this](Expr tile) { return exists(tile); }};
}

}  // namespace heddle::ops::expert_linear
