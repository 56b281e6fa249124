#include <vector>

#include "heddle/ir/builder.hpp"
#include "vulkan/vulkan.hpp"

namespace heddle::detail::inline runtime {

ProbeResult probe(const Device& device) {
  constexpr uint32_t kIterations = 70000;
  constexpr uint32_t kHalves = 0x800;  // All the subnormal f16s, and the first normal ones.

  Builder builder("probe");
  const Expr iterations = builder.param("iterations");
  const Memory loop_end = builder.output("loop_end", u32, 1);
  const Memory widened = builder.output("widened", f32, kHalves);
  const Memory narrowed = builder.output("narrowed", u32, kHalves);
  builder.for_each(kHalves, [&](Expr bits) {
    widened.store(bits, cast(f32, bitcast(f16, cast(u16, bits))));
    narrowed.store(bits, cast(u32, bitcast(u16, cast(f16, (cast(f32, bits) + 0.5) * 0x1p-24))));
    builder.if_(bits == 0, [&] {
      const Var state = builder.var(1);
      builder.loop(0, iterations, 1, [&](Expr i) { state.set((state.get() ^ i) * 33); });
      loop_end.store(0, state.get());
    });
  });

  std::vector<uint32_t> words(1 + 2 * kHalves);
  const Buffer buffer = device.allocate(4 * words.size());
  Commands commands;
  commands.launch(
      compile_privately(device, builder.finish()),
      {buffer.view(0, 4), buffer.view(4, 4 * kHalves), buffer.view(4 + 4 * kHalves, 4 * kHalves)},
      {kIterations});
  device.submit(commands);
  device.read(buffer, std::as_writable_bytes(std::span(words)));

  uint32_t state = 1;
  for (uint32_t i = 0; i < kIterations; ++i) state = (state ^ i) * 33;
  ProbeResult result{words[0] == state, true};
  for (uint32_t bits = 0; bits < kHalves; ++bits) {
    result.exact_f16 &= from_bits(f32, words[1 + bits]) == bits * 0x1p-24 &&
                        words[1 + kHalves + bits] == bits + bits % 2;
  }
  return result;
}

}  // namespace heddle::detail::inline runtime
