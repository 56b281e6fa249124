#pragma once

#include "heddle/ir/builder.hpp"

namespace heddle::testing {

/// On a grid of (x, y, z), each workgroup adds 1 to its own count. A branch that is never taken
/// holds 256 × `rounds` multiply-adds a workgroup, so that it looks long, and is quick.
inline Program long_program() {
  Builder b("long", Workgroup{128});
  const Expr x = b.param("x");
  const Expr y = b.param("y");
  const Expr z = b.param("z");
  const Expr rounds = b.param("rounds");
  const Memory counts = b.storage("counts", Access::read_write, u32, x * y * z);
  b.grid(x, y, z);
  const Expr place = b.group_id(0) + x * (b.group_id(1) + y * b.group_id(2));
  b.if_(b.local_index() == 0, [&] {
    const Var count = b.var(counts.load(place));
    b.if_(count.get() == 1000,
          [&] { b.loop(0, rounds, 1, [&](Expr i) { count.set((count.get() * i + x) * i + y); }); });
    counts.store(place, count.get() + 1);
  });
  return b.finish();
}

}  // namespace heddle::testing
