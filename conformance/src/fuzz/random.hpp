#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

namespace heddle::detail::inline conformance {

/// Draws the same on every standard library, which the standard's distributions do not. C++ leaves
/// the order of arguments open, so make only one draw in an expression.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint32_t word() { return uint32_t(engine_() >> 32); }
  uint32_t below(uint64_t count) { return uint32_t(engine_() % count); }
  /// Both ends are included.
  uint32_t between(uint32_t low, uint32_t high) { return low + below(uint64_t{high} - low + 1); }
  bool one_in(uint32_t count) { return below(count) == 0; }

  template <class Range>
  auto pick(const Range& choices) {
    return *std::next(std::begin(choices), below(std::size(choices)));
  }
  template <class Value>
  Value pick(std::initializer_list<Value> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace heddle::detail::inline conformance
