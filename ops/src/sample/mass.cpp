#include "sample/mass.hpp"

namespace heddle::ops::sample {

void Histogram::share_out(uint32_t count, const Builder::IndexBody& body) const {
  builder_.barrier();
  builder_.loop(builder_.local_index(), count, builder_.workgroup().size(), body, Unroll::never);
  builder_.barrier();
}

Mass Histogram::sum_from(Expr first) const {
  const Var sum = builder_.var(at(first).packed(), "sum");
  builder_.loop(
      1, kGroups, 1, [&](Expr i) { sum.set((Mass::unpacked(sum.get()) + at(first + i)).packed()); },
      Unroll::never);
  return Mass::unpacked(sum.get());
}

Mass Histogram::fill(const Builder::Body& add_all) const {
  share_out(kWords * kBins, [&](Expr word) { words_.store(word, 0); });
  add_all();
  share_out(kGroups, [&](Expr group) {
    words_.store(kWords * (kBins + group), sum_from(group * kGroups).packed());
  });
  return sum_from(builder_.constant(u32, kBins));
}

void Histogram::add(Expr bin, const Mass& mass) const {
  builder_.if_((mass.high | mass.low) != 0, [&] {
    const Expr before = words_.atomic(Atomic::add, kWords * bin + 1, mass.low);
    const Expr high = mass.high + cast(u32, before + mass.low < before);
    builder_.if_(high != 0, [&] { words_.atomic(Atomic::add, kWords * bin, high); });
    words_.atomic(Atomic::add, kWords * bin + 2, 1);
  });
}

Expr Histogram::descend(Expr first, const Var& wanted) const {
  const Var passed = builder_.var(0U, "passed");
  builder_.while_(
      [&] {
        return passed.get() < kGroups - 1 &&
               at(first + passed.get()) < Mass::unpacked(wanted.get());
      },
      [&] {
        wanted.set((Mass::unpacked(wanted.get()) - at(first + passed.get())).packed());
        passed.set(passed.get() + 1);
      });
  return passed.get();
}

Histogram::Found Histogram::find(const Mass& wanted) const {
  const Var left = builder_.var(wanted.packed(), "wanted");
  const Expr first = descend(builder_.constant(u32, kBins), left) * kGroups;
  const Expr bin = first + descend(first, left);
  const Mass rest = Mass::unpacked(left.get());
  return {bin, rest, !(rest < at(bin)) || words_.load(kWords * bin + 2) == 1};
}

}  // namespace heddle::ops::sample
