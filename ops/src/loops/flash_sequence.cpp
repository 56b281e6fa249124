#include "loops/flash_sequence.hpp"

#include "heddle/ops/attention.hpp"
#include "loops/flash_schedule.hpp"

namespace heddle::ops {
namespace {

class DenseSequence final : public Sequence {
 public:
  DenseSequence(const BuildContext& context, Builder& builder, const Tiling& tiling)
      : Sequence(tiling) {
    const Extents q = extents_of(builder, context.call.input("q").shape);
    const Extents k = extents_of(builder, context.call.input("k").shape);
    group = (q[1].value / k[1].value).named("heads_a_group");
    queries = q[2].value;
    capacity = k[2].value;
    builder.grid(ceil_div(rows(), tiling.rows * (tiling.folds ? 2 : 1)), tiling.columns,
                 q[0].value * k[1].value);
    batch = (builder.group_id(2) / k[1].value).named("batch");
    kv_head = (builder.group_id(2) % k[1].value).named("kv_head");
    workgroup_ = builder.group_id(0);
    key_count = context.call.has("kv_len")
                    ? clamp_length(context.source(builder, "kv_len").as(i32).at({batch}), capacity)
                    : capacity;
  }

  Coords place(Expr head, Expr query) const override { return {batch, head, query}; }
  Coords slot(Expr first, Expr offset) const override { return {batch, kv_head, first + offset}; }
};

/// `q_start` cuts the rows of `q` into B + 2 parts: the sequences, between two parts that have no
/// keys. Part i starts at workgroup i + (the rows before it) / (a workgroup's rows), which leaves
/// each enough of them, whatever its length.
class PagedSequence final : public Sequence {
 public:
  PagedSequence(const BuildContext& context, Builder& builder, const Tiling& tiling)
      : Sequence(tiling),
        table_(context.source(builder, "page_table").as(i32)),
        cache_(extents_of(builder, context.call.input("k").shape)),
        piece_(cache_[1].common_run(tiling.keys)) {
    const Extents q = extents_of(builder, context.call.input("q").shape);
    const Source lengths = context.source(builder, "kv_len").as(i32);
    const Expr sequences = table_.extent(0).value;

    all_queries_ = q[0].value;
    group = (q[1].value / cache_[2].value).named("heads_a_group");
    builder.grid(first_workgroup(sequences + 2, all_queries_), tiling.columns, cache_[2].value);
    kv_head = builder.group_id(2).named("kv_head");
    batch = (find_part(context.source(builder, "q_start").as(i32)) - 1).named("batch");

    // No length passes 2³¹, and a product that did could wrap.
    const Expr page = cache_[1].value;
    capacity = select(cache_[0].value == 0, 0,
                      min(table_.extent(1).value, ceil_div(1U << 31, max(page, 1))) * page);
    const Var length = builder.var(builder.constant(i32, 0), "length");
    builder.if_(batch < sequences, [&] { length.set(lengths.at({batch})); });
    key_count = clamp_length(length.get(), capacity);
  }

  Coords place(Expr head, Expr query) const override { return {first_query + query, head}; }
  Coords slot(Expr first, Expr offset) const override {
    // A stale slot may hold NaN. Without the clamp, a tile's slots share their arithmetic.
    const Expr key = tiling_.copies ? offset + first : min(offset + first, key_count - 1);
    return {select(has_key(first, offset), page_of(first, offset), 0), key % cache_[1].value,
            kv_head};
  }
  Tile load(TileKernel& kernel, const Source& cache, Expr first, Expr col, uint32_t cols,
            const KeyTest& keeps) const override {
    const auto map = [this, first](const Coords& at) {
      return followed_by(slot(first, at[0]), {at[1]});
    };
    const LoadOptions given = keeping(first, keeps);
    LoadOptions options{.pads_rows = false, .rows_together = piece_};
    options.keeps = [this, first, given](Expr offset) {
      const Expr is_fresh = offset + first < key_count;
      return given.keeps ? is_fresh && has_key(first, offset) && given.keeps(offset) : is_fresh;
    };
    options.keeps_all = first + tiling_.keys <= key_count;
    if (keeps) options.keeps_all = options.keeps_all && has_all_keys(first) && given.keeps_all;
    if (!keeps && !tiling_.copies) options.keeps = {};
    const Extents shape = {Extent::of(first.builder(), tiling_.keys), cache.extent(-1)};
    return kernel.load(cache.view(shape, map, true), {tiling_.keys, cols}, 0, col, options);
  }
  Expr has_key(Expr first, Expr offset) const override {
    return page_of(first, offset) < cache_[0].value;
  }
  Expr has_all_keys(Expr first) const override {
    // With more pieces, it is cheaper that each lane looks up its own keys.
    if (tiling_.keys > 8 * piece_) return first.builder().constant(boolean, false);
    Expr all = has_key(first, 0);
    for (uint32_t offset = piece_; offset < tiling_.keys; offset += piece_)
      all = all && has_key(first, offset);
    return all;
  }

 private:
  Expr first_workgroup(Expr part, Expr start) const { return part + start * group / tiling_.rows; }

  /// Bisects. Each start is clamped between those met before it, so that all workgroups agree on
  /// parts that do not overlap, whatever `starts` holds.
  Expr find_part(const Source& starts) {
    Builder& builder = starts.builder();
    const Var low = builder.var(0, "low");
    const Var high = builder.var(table_.extent(0).value + 2, "high");
    const Var first = builder.var(0, "first_query");
    const Var end = builder.var(all_queries_, "end_query");
    builder.while_([&] { return low.get() + 1 < high.get(); },
                   [&] {
                     const Expr middle = low.get() + (high.get() - low.get()) / 2;
                     const Expr start =
                         max(clamp_length(starts.at({middle - 1}), end.get()), first.get());
                     const Expr is_past = builder.group_id(0) < first_workgroup(middle, start);
                     low.set(select(is_past, low.get(), middle));
                     high.set(select(is_past, middle, high.get()));
                     first.set(select(is_past, first.get(), start));
                     end.set(select(is_past, start, end.get()));
                   });
    first_query = first.get();
    queries = (end.get() - first_query).named("queries");
    workgroup_ = builder.group_id(0) - first_workgroup(low.get(), first_query);
    return low.get();
  }

  /// The keys of a piece visibly share one entry of the table, so their loads of it merge.
  Expr page_of(Expr first, Expr offset) const {
    const Expr piece = first.builder().constant(u32, offset) / piece_ * piece_;
    return bitcast(u32, table_.at({batch, min(first + piece, key_count - 1) / cache_[1].value}));
  }

  Source table_;
  Extents cache_;
  uint32_t piece_;  ///< So many keys of a tile lie in one page.
  Expr all_queries_;
};

}  // namespace

void Sequence::each_tile(const Builder::IndexBody& body) const {
  Builder& builder = workgroup_.builder();
  const Expr tiles = ceil_div(rows(), tiling_.rows);
  const Expr late = tiles - 1 - workgroup_;
  if (!tiling_.folds) return builder.if_(workgroup_ < tiles, [&] { body(late); });
  const Expr count = min(tiles - min(2 * workgroup_, tiles), 2);
  builder.loop(
      0, count, 1, [&](Expr turn) { body(select(turn == 0, late, workgroup_)); }, Unroll::never);
}

Tile Sequence::load_dense(TileKernel& kernel, const Source& cache, Expr first, Expr col,
                          uint32_t cols, const KeyTest& keeps) const {
  const auto map = [this](const Coords& at) { return Coords{batch, kv_head, at[0], at[1]}; };
  return kernel.load(cache.view({{key_count}, cache.extent(-1)}, map, true), {tiling_.keys, cols},
                     first, col, keeping(first, keeps));
}

LoadOptions Sequence::keeping(Expr first, const KeyTest& keeps) const {
  if (!keeps) return {.pads_rows = false};
  return {.keeps = [first, keeps](Expr offset) { return keeps(offset + first); },
          .keeps_all = keeps(first) && keeps(first + (tiling_.keys - 1))};
}

std::unique_ptr<Sequence> Sequence::of(const BuildContext& context, Builder& builder,
                                       const Tiling& tiling) {
  if (is_paged(context.call)) return std::make_unique<PagedSequence>(context, builder, tiling);
  return std::make_unique<DenseSequence>(context, builder, tiling);
}

}  // namespace heddle::ops
