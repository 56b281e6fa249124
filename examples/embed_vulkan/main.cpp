// Embedding: a quantised matmul of heddle's between two dispatches of an engine's own, on the
// engine's device, buffers and command buffer.
#include <cstring>
#include <iostream>

#include "engine.hpp"
#include "heddle/graph/compiled_op.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/runtime/vulkan.hpp"
#include "problem.hpp"

namespace {

/// The engine's bytes as a tensor, with no copy.
heddle::Tensor tensor_over(const heddle::Device& device, const Storage& storage, const char* name) {
  const heddle::TensorType type = heddle::parse_type(name);
  const heddle::Buffer buffer = heddle::adopt_vulkan_buffer(
      device, {.buffer = storage.handle, .size = storage.bytes.size(), .usage = storage.usage});
  return {type, {{buffer, heddle::contiguous_planes(type)[0]}}};
}

bool gives_the_answer(const Instance& instance, bool with_features) {
  // 1. Make the device as you do now. heddle's features are optional.
  VkDeviceCreateInfo device_info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                 .queueCreateInfoCount = 1,
                                 .pQueueCreateInfos = &instance.compute_queue};
  heddle::VulkanFeatures features(vkGetInstanceProcAddr, instance.handle, instance.physical);
  if (with_features) features.add_to(device_info);
  Engine engine(instance, device_info);

  // 2. Adopt it. heddle gets no queue, so it cannot copy, submit or wait.
  const heddle::Device device = heddle::adopt_vulkan_device({
      .get_instance_proc_addr = vkGetInstanceProcAddr,
      .instance = instance.handle,
      .instance_info = &instance.info,
      .physical_device = instance.physical,
      .device = engine.device,
      .device_info = &device_info,
  });

  const Problem problem(1);
  std::vector<float> result(Problem::kRows * Problem::kOutputs);
  const bool by_address = device.target().device_addresses;
  const Storage x = engine.make_storage(std::as_bytes(std::span(problem.x)), by_address);
  const Storage w = engine.make_storage(std::as_bytes(std::span(problem.w)), by_address);
  const Storage y = engine.make_storage(std::as_bytes(std::span(result)), by_address);

  // 3. Compile the op and bind it to the engine's buffers, once.
  const heddle::Tensor input = tensor_over(device, x, "f32[4,256]");
  const heddle::Tensor weights = tensor_over(device, w, "q4_0[96,256]");
  const heddle::Tensor output = tensor_over(device, y, "f32[4,96]");
  const heddle::Registry ops = heddle::builtin_ops();
  const heddle::OpEntry& op = ops.find("nn.linear");
  const heddle::CompiledOp linear(device, op,
                                  op.resolve({{"x", input.type()}, {"w", weights.type()}}, {}));
  const heddle::VulkanCommands matmul(
      device, linear.bind({{"x", input}, {"w", weights}}, {output}).commands);

  // 4. Record it as often as you like. The barriers round it are yours.
  engine.affine(x, 2, 1);
  engine.barrier();
  heddle::record_vulkan(matmul, engine.command_buffer);
  engine.barrier();
  engine.affine(y, 0.5, -3);
  engine.finish();

  std::memcpy(result.data(), y.bytes.data(), y.bytes.size());
  const bool is_right = result == problem.answer();
  std::cout << (with_features ? "with heddle's features" : "bare Vulkan 1.1") << ": "
            << (is_right ? "right" : "WRONG") << ", with " << device.stats().allocated_bytes
            << " bytes allocated by heddle\n";
  return is_right;
}

int skip(const std::exception& why) {
  std::cout << "skipped the example of embedding: " << why.what() << '\n';
  return 77;
}

}  // namespace

int main() try {
  int complaints = 0;
  const Instance instance(complaints);
  const bool is_right = gives_the_answer(instance, false) && gives_the_answer(instance, true);
  std::cout << complaints << " messages from the validation layers\n";
  return is_right && complaints == 0 ? 0 : 1;
} catch (const Unavailable& error) {
  return skip(error);
} catch (const heddle::Error& error) {
  // Such as Mesa 22's lavapipe, which heddle refuses.
  if (error.kind() == heddle::ErrorKind::device) return skip(error);
  std::cerr << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
