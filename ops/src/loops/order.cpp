#include "loops/order.hpp"

#include "loops/float_bits.hpp"

namespace heddle::ops {
namespace {

constexpr uint32_t kLeastNan = 0x7f800001;

}  // namespace

Expr key_of(Expr value) {
  const Expr bits = bitcast(u32, value);
  if (value.type() != f32) return value.type() == i32 ? bits ^ kSignBit : bits;
  const Expr magnitude = min(bits & ~kSignBit, kLeastNan);
  return select(bits >= kSignBit && magnitude < kLeastNan, kSignBit - magnitude,
                kSignBit + magnitude);
}

Expr value_of_key(Scalar type, Expr key) {
  if (type != f32) return bitcast(type, type == i32 ? key ^ kSignBit : key);
  return bitcast(f32, select(key >= kSignBit, key - kSignBit, (kSignBit - key) | kSignBit));
}

Expr partition_point(Expr first, Expr end, const std::function<Expr(Expr place)>& is_before) {
  Builder& builder = end.builder();
  const Var low = builder.var(first, "low");
  const Var high = builder.var(end, "high");
  builder.while_([&] { return low.get() < high.get(); },
                 [&] {
                   const Expr probe = low.get() + (high.get() - low.get()) / 2;
                   const Expr goes_up = is_before(probe);
                   low.set(select(goes_up, probe + 1, low.get()));
                   high.set(select(goes_up, high.get(), probe));
                 });
  return low.get();
}

Expr count_ahead(const Entry& own, const EntryAt& entry_at, Expr first, Expr end, uint32_t run) {
  Builder& builder = own.key.builder();
  const Expr last = builder.constant(u32, end) - 1;
  const Var count = builder.var(0U, "ahead");
  builder.loop(first, end, run, [&](Expr start) {
    Expr behind = start;
    const auto advance = [&](uint32_t step) {
      const Expr probe = behind + (step - 1);
      const Expr is_ahead = probe <= last && entry_at(min(probe, last)).is_ahead_of(own);
      behind = select(is_ahead, behind + step, behind);
    };
    for (uint32_t step = run / 2; step > 0; step /= 2) advance(step);
    advance(1);
    count.set(count.get() + (behind - start));
  });
  return count.get();
}

}  // namespace heddle::ops
