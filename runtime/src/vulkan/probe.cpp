#include <array>

#include "heddle/ir/builder.hpp"
#include "vulkan/vulkan.hpp"

namespace heddle::detail {

ProbeResult probe(const Device& device) {
  constexpr uint32_t kRounds = 70000;
  constexpr uint32_t kHalves = 0x800;  // All the subnormal f16s, and the first normal ones.

  Builder builder("probe", Workgroup{1});
  const Expr rounds = builder.param("rounds");
  const Memory out = builder.output("out", u32, 2);
  const Var state = builder.var(1);
  const Var wrong = builder.var(0);
  builder.loop(0, rounds, 1, [&](Expr i) {
    state.set((state.get() ^ i) * 33);
    const Expr bits = i % kHalves;
    const Expr exact = cast(f32, bits) * 0x1p-24;
    const Expr tie = cast(u32, bitcast(u16, cast(f16, exact + 0x1p-25)));
    wrong.set(wrong.get() | cast(u32, cast(f32, bitcast(f16, cast(u16, bits))) != exact ||
                                          tie != bits + (bits & 1)));
  });
  out.store(0, state.get());
  out.store(1, wrong.get());

  const Buffer buffer = device.allocate(8);
  Commands commands;
  commands.launch(device.compile(builder.finish()), {buffer}, {kRounds});
  device.submit(commands);
  std::array<uint32_t, 2> results = {};
  device.read(buffer, std::as_writable_bytes(std::span(results)));

  uint32_t expected = 1;
  for (uint32_t i = 0; i < kRounds; ++i) expected = (expected ^ i) * 33;
  return {results[0] == expected, results[1] == 0};
}

}  // namespace heddle::detail
