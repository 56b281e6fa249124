// Multiplies by a 4-bit weight on the fastest device, and checks the result on the host.
#include <heddle/conformance/conformance.hpp>
#include <heddle/ops/ops.hpp>
#include <iostream>

using namespace heddle;

int main(int argc, char** argv) try {
  const HostTensor x = HostTensor::random(parse_type("f32[4,256]"), 1);
  const HostTensor w = HostTensor::random(parse_type("q4_0[128,256]"), 2);

  const Registry registry = builtin_ops();
  const OpEntry& linear = registry.find("nn.linear");
  const OpCall call = linear.resolve({{"x", x.type()}, {"w", w.type()}}, {});

  const Device device = Device::open(argc > 1 ? argv[1] : "");
  const CompiledOp compiled(device, linear, call);
  const Tensor y =
      compiled({{"x", Tensor::upload(device, x)}, {"w", Tensor::upload(device, w)}})[0];

  const Expected expected = expected_outputs(linear, call, {{"x", x}, {"w", w}})[0];
  const Comparison result = compare(y.download(device), expected);
  std::cout << device.info().id << ": " << result.mismatches << " wrong, largest error "
            << result.max_error << '\n';
  return result.passed() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
