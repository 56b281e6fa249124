#include "timing.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "heddle/ir/builder.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/cuda_stream.hpp"

namespace heddle::tools {
namespace {

constexpr size_t kRounds = 5;
constexpr double kRoundMs = 40;

double time_batches(const Device& device, const Contender& contender, size_t batches) {
  const Recording nothing = device.record({});
  const Clock::time_point start = Clock::now();
  for (size_t i = 0; i < batches; ++i) contender.enqueue();
  device.submit(nothing).wait();
  return -1000 * seconds_until(start);
}

Program copy_program(uint64_t bytes) {
  Builder b("copy", Workgroup{128});
  const Memory from = b.input("from", u32, bytes / 4).aligned(16);
  const Memory to = b.output("to", u32, bytes / 4).aligned(16);
  b.for_each(bytes / 16, [&](Expr i) { to.store(i * 4, from.load(i * 4, 4)); });
  return b.finish();
}

}  // namespace

std::vector<Times> race(const Device& device, const std::vector<Contender>& contenders,
                        Clock::time_point deadline) {
  std::vector<size_t> batches;
  for (const Contender& contender : contenders) {
    time_batches(device, contender, 1);
    const double ms = time_batches(device, contender, 1);
    batches.push_back(size_t(std::clamp(std::ceil(kRoundMs / ms), 1.0, 1000.0)));
  }
  std::vector<std::vector<double>> rounds(contenders.size());
  do {
    for (size_t i = 0; i < contenders.size(); ++i)
      rounds[i].push_back(time_batches(device, contenders[i], batches[i]) /
                          double(batches[i] * contenders[i].calls));
  } while (rounds[0].size() < kRounds && Clock::now() < deadline);

  std::vector<Times> times;
  for (std::vector<double>& each : rounds) {
    std::ranges::sort(each);
    times.push_back({each[each.size() / 2], each.front(), each.back()});
  }
  return times;
}

double copy_bandwidth(const Device& device, uint64_t bytes, Clock::time_point deadline) {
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

  for (const Contender& copy : copies) {
    std::vector<uint64_t> copied(words.size());
    device.write(to, std::as_bytes(std::span(copied)));
    copy.enqueue();
    device.read(to, std::as_writable_bytes(std::span(copied)));
    if (copied != words) detail::fail(ErrorKind::check, "a copy on the device changed the bytes");
  }
  const std::vector<Times> times = race(device, copies, deadline);
  return 2000 * double(bytes) / std::ranges::min(times, {}, &Times::median).median;
}

}  // namespace heddle::tools
