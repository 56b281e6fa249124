#include "loops/redo.hpp"

#include <algorithm>
#include <array>

#include "heddle/ops/arithmetic.hpp"

namespace heddle::ops {
namespace {

/// A place is its row times this, plus its column.
constexpr uint32_t kRowStride = 1 << 16;

Expr total_of(Expr sums) {
  Expr total = sums[0];
  for (uint32_t i = 1; i < unpack(sums).size(); ++i) total = total + sums[i];
  return total;
}

Coords first_place(Builder& builder, const Accumulators& held) {
  const Var is_first = builder.var(builder.constant(boolean, true), "is_first");
  const Var top = builder.var(0U, "top");
  const Var left = builder.var(0U, "left");
  held.each([&](Expr, Expr row, Expr col) {
    top.set(select(is_first.get(), row, top.get()));
    left.set(select(is_first.get(), col, left.get()));
    is_first.set(false);
  });
  return {top.get(), left.get()};
}

Expr plain_sum(const Product& product, const Source& b, const Accumulators& held, Expr row,
               Expr col) {
  Builder& builder = b.builder();
  const uint32_t width =
      product.transpose_b ? product.a.extent(1).common_run(std::min(held.step, 8U)) : 1;
  const Var next = builder.var(held.start / width, "run");
  const Var sum = builder.var(0.0F, "plain_sum");
  const auto add_vector = [&] {
    const Expr k = next.get() * width;
    const std::vector<Expr> left = product.a.as(f32).load({row, k}, width);
    const std::vector<Expr> right =
        b.as(f32).load(product.transpose_b ? Coords{col, k} : Coords{k, col}, width);
    for (uint32_t i = 0; i < width; ++i) {
      const Expr counts = product.options.seen ? product.options.seen->at({row, k + i}) : true;
      sum.set(fma(left[i], select(builder.constant(boolean, counts), right[i], 0), sum.get()));
    }
    next.set(next.get() + 1);
  };
  // Stopping at a NaN keeps an input that is full of them quick.
  builder.while_([&] { return next.get() < held.end / width && !is_nan(sum.get()); }, add_vector);
  return sum.get();
}

}  // namespace

void redo_sums(const Product& product, const Accumulators& held) {
  Builder& builder = product.a.builder();
  const Var total = builder.var(0.0F, "total");
  held.each([&](Expr sums, Expr, Expr) { total.set(total.get() + total_of(sums)); });
  builder.if_(!is_finite(total.get()), [&] {
    // Counted from the lane's first sum, places are constants, and take no registers.
    const Coords origin = first_place(builder, held);
    const Var from = builder.var(0U, "from");
    const Var gap = builder.var(0U, "gap");
    const auto find_next = [&] {
      const Expr first = from.get();
      gap.set(~0U);
      held.each([&](Expr sums, Expr row, Expr col) {
        gap.set(select(is_finite(total_of(sums)), gap.get(),
                       min(gap.get(), (row - origin[0]) * kRowStride + (col - origin[1]) - first)));
      });
      // The gap to a place before `from` has wrapped.
      return gap.get() <= INT32_MAX;
    };
    builder.while_(find_next, [&] {
      const Expr place = from.get() + gap.get();
      const Expr row = origin[0] + place / kRowStride;
      const Expr col = origin[1] + place % kRowStride;
      builder.if_(row < product.y.extent(0).value && col < product.y.extent(1).value, [&] {
        std::vector<Expr> sums;
        for (const Source& b : product.b) sums.push_back(plain_sum(product, b, held, row, col));
        product.y.store({row, col}, std::array{pack(sums)});
      });
      from.set(place + 1);
    });
  });
}

}  // namespace heddle::ops
