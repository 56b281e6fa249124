// Builds a kernel, shows its GLSL, and runs it on the best device.
#include <array>
#include <iostream>
#include <span>

#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/builder.hpp"
#include "heddle/runtime/device.hpp"

using namespace heddle;

namespace {

Program int8_unpack(uint32_t cols) {
  Builder b("int8_unpack", Workgroup{64});
  const Expr n = b.param("n", u32);
  const Memory packed = b.input("packed", u32, n);
  const Memory scales = b.input("scales", f32, ceil_div(n, cols));
  const Memory output = b.output("output", f32, n);
  b.for_each(n,
             [&](Expr i) { output.store(i, cast(f32, packed.load(i)) * scales.load(i / cols)); });
  return b.finish();
}

}  // namespace

int main() try {
  const Program program = int8_unpack(2);
  std::cout << to_source(legalise(program, find_target("rdna3")));

  const std::array<uint32_t, 4> packed = {10, 20, 30, 40};
  const std::array<float, 2> scales = {0.5, 2};
  std::array<float, 4> output = {};

  const Device device = Device::open();
  const Buffer result = device.allocate(sizeof output);
  Commands commands;
  commands.launch(device.compile(program),
                  {device.upload(std::as_bytes(std::span(packed))),
                   device.upload(std::as_bytes(std::span(scales))), result},
                  {4});
  device.submit(commands);
  device.read(result, std::as_writable_bytes(std::span(output)));

  for (const float value : output) std::cout << value << ' ';
  std::cout << "on " << device.info().description << '\n';
  return output == std::array<float, 4>{5, 10, 60, 80} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
