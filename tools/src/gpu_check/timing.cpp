#include "timing.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "heddle/ir/builder.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/cuda_stream.hpp"

namespace heddle::tools {
namespace {

Program copy_program(uint64_t bytes) {
  Builder b("copy", Workgroup{128});
  const Memory from = b.input("from", u32, bytes / 4).aligned(16);
  const Memory to = b.output("to", u32, bytes / 4).aligned(16);
  b.for_each(bytes / 16, [&](Expr i) { to.store(i * 4, from.load(i * 4, 4)); });
  return b.finish();
}

}  // namespace

void wait_for(const Device& device) { device.submit(Commands()).wait(); }

double time_batches(const Device& device, const Contender& contender, size_t batches) {
  const Recording nothing = device.record({});
  device.submit(nothing).wait();
  return detail::elapsed_ms([&] {
    for (size_t i = 0; i < batches; ++i) contender.enqueue();
    device.submit(nothing).wait();
  });
}

detail::Measurements time_calls(const Device& device, const Contender& contender,
                                const Effort& effort) {
  // CUDA makes its graph on the second submit.
  time_batches(device, contender, 2);
  const double ms = time_batches(device, contender, 1);
  const auto batches = size_t(std::clamp(std::ceil(effort.sample_ms / ms), 1.0, 1000.0));
  const auto sample = [&] {
    return time_batches(device, contender, batches) / double(batches * contender.calls);
  };
  return detail::repeat(sample, effort.samples);
}

double copy_bandwidth(const Device& device, uint64_t bytes, const Effort& effort) {
  bytes = std::min(bytes, device.target().max_buffer_bytes / 16 * 16);
  std::vector<uint64_t> words(bytes / 8);
  std::ranges::generate(words, std::mt19937_64(bytes));
  const Buffer from = device.upload(std::as_bytes(std::span(words)));
  const Buffer to = device.allocate(bytes);
  Commands commands;
  commands.launch(device.compile(copy_program(bytes)), {from, to});
  const Recording recording = device.record(commands);
  std::vector<Contender> copies = {{[&] { device.submit(recording); }}};
  if (detail::is_cuda(device))
    copies.push_back({[&] { detail::enqueue_cuda_copy(device, from, to); }});

  double ms = HUGE_VAL;
  for (const Contender& copy : copies) {
    std::vector<uint64_t> copied(words.size());
    device.write(to, std::as_bytes(std::span(copied)));
    copy.enqueue();
    device.read(to, std::as_writable_bytes(std::span(copied)));
    if (copied != words) detail::fail(ErrorKind::check, "a copy on the device changed the bytes");
    ms = std::min(ms, time_calls(device, copy, effort).median);
  }
  return 2000 * double(bytes) / ms;
}

}  // namespace heddle::tools
