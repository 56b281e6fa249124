#include "fault_sweep.hpp"

#include <numeric>
#include <utility>

namespace heddle::testing {
namespace {

class Scenario {
 public:
  /// False if the device was lost.
  bool run(const std::function<Device()>& open) {
    Words words(64);
    std::iota(words.begin(), words.end(), 0);
    const std::vector<std::function<void()>> steps = {
        [&] { device_ = open(); },
        [&] { first_ = device_->upload(std::as_bytes(std::span(words))); },
        [&] { second_ = device_->allocate(256); },
        [&] { third_ = device_->allocate(17 << 20); },  // Too large to share memory.
        [&] { commands_.launch(device_->compile(add_program(1)), {first_, second_}); },
        [&] { commands_.launch(device_->compile(add_program(10)), {second_, third_}); },
        [&] { recording_ = device_->record(commands_); },
        [&] { event_ = device_->submit(*recording_); },
        [&] { event_->wait(); },
        [&] { event_ = device_->submit(*recording_); },
        [&] { expect(third_, 11); },
        [&] { device_->write(second_, std::as_bytes(std::span(words))); },
        [&] { expect(second_, 0); },
        [&] { event_ = device_->submit(device_->record(commands_, Timing::each_launch)); },
        [&] { expect_times(event_->launch_ms()); },
        [&] { expect(second_, 1); },
        [&] { device_->submit(*recording_); }};  // It is in flight when the device closes.
    for (const std::function<void()>& step : steps) {
      if (!attempt(step)) return false;
    }
    return true;
  }

  bool had_error = false;

 private:
  bool attempt(const std::function<void()>& step) {
    try {
      step();
      return true;
    } catch (const Error& error) {
      INFO(error.what());
      REQUIRE(!faults().first_struck.empty());
      REQUIRE(error.kind() == faults().kind);
      had_error = true;
    }
    if (faults().kind != ErrorKind::device_lost) {
      faults().failures = 0;
      step();
      return true;
    }
    if (device_) {
      check_error([&] { device_->submit(Commands()); }, {"lost"}, ErrorKind::device_lost);
      check_error([&] { can_add(*device_); }, {"lost"}, ErrorKind::device_lost);
    }
    return false;
  }

  void expect(const Buffer& buffer, uint32_t first) const {
    Words found(64);
    Words wanted(64);
    std::iota(wanted.begin(), wanted.end(), first);
    device_->read(buffer, std::as_writable_bytes(std::span(found)));
    CHECK(found == wanted);
    // What a lost device gives is undefined, even if it looks right.
    CHECK((faults().kind != ErrorKind::device_lost || faults().first_struck.empty()));
  }

  static void expect_times(const std::vector<double>& times) { CHECK(times.size() == 2); }

  std::optional<Device> device_;
  Buffer first_, second_, third_;
  Commands commands_;
  std::optional<Recording> recording_;
  std::optional<Event> event_;
};

}  // namespace

Program add_program(uint32_t amount) {
  Builder b("add");
  const Memory in = b.input("in", u32, 64);
  b.output("out", u32, 64).store(b.local_index(), in.load(b.local_index()) + amount);
  return b.finish();
}

bool can_add(const Device& device, uint32_t amount) {
  return run(device, add_program(amount), {Words(64, 5), Words(64)})[1] == Words(64, 5 + amount);
}

bool Faults::strikes(const std::string& function) {
  if (calls_before > 0) {
    --calls_before;
    return false;
  }
  if (calls_before < 0 || failures == 0) return false;
  --failures;
  if (first_struck.empty()) first_struck = function;
  return true;
}

Faults& faults() {
  static Faults one;
  return one;
}

SweepCounts sweep_faults(const std::function<Device()>& open, ErrorKind kind, int failures,
                         const std::function<void()>& closed) {
  // The last round has no failure left to try, and shows that a new device works.
  for (SweepCounts counts;; ++counts.calls) {
    faults() = {kind, counts.calls, failures};
    INFO("failing call " << counts.calls);
    std::optional<Scenario> scenario(std::in_place);
    const bool finished = scenario->run(open);
    counts.errors += scenario->had_error ? 1 : 0;
    scenario.reset();
    INFO("which is to " << faults().first_struck);
    if (closed) closed();
    const Faults after = std::exchange(faults(), {});
    CHECK(after.misuses == std::vector<std::string>{});
    for (const auto& [object, count] : after.live) {
      INFO("left: " << object);
      CHECK(count == 0);
    }
    if (after.first_struck.empty()) {
      CHECK(finished);
      return counts;
    }
    counts.functions.insert(after.first_struck);
  }
}

}  // namespace heddle::testing
