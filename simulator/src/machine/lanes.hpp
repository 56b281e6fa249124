// A warp's registers are arrays over its lanes, so that an instruction is one short loop.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace heddle::sim {

inline constexpr uint32_t kLanes = 32;

/// A bit for each lane.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~0U;

/// One slot. A predicate is 0 or 1, and the bits above a narrower value mean nothing.
struct alignas(32) Lanes : std::array<uint32_t, kLanes> {};

/// An address in each lane.
using Addresses = std::array<uint64_t, kLanes>;

/// Looking bits up, unlike shifting them, becomes vector code on every host.
inline constexpr Lanes kLaneBits = [] {
  Lanes bits{};
  for (uint32_t lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

inline uint32_t first_lane(Mask lanes) { return std::countr_zero(lanes); }
inline bool has_lane(Mask lanes, uint32_t lane) { return (lanes & kLaneBits[lane]) != 0; }

/// For `for (const uint32_t lane : EachLane{mask})`.
struct EachLane {
  Mask rest;

  EachLane begin() const { return *this; }
  static EachLane end() { return {0}; }
  uint32_t operator*() const { return first_lane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const EachLane&) const = default;
};

inline Mask true_lanes(const Lanes& predicate) {
  Mask mask = 0;
  for (uint32_t lane = 0; lane < kLanes; ++lane) mask |= -predicate[lane] & kLaneBits[lane];
  return mask;
}

/// A 64-bit value has its high half in the next slot.
template <class T>
T get(const Lanes* slot, uint32_t lane) {
  if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(slot[0][lane] | uint64_t{slot[1][lane]} << 32);
  else if constexpr (sizeof(T) == 4)
    return std::bit_cast<T>(slot[0][lane]);
  else
    return T(slot[0][lane]);
}

template <class T>
void put(Lanes* slot, uint32_t lane, T value) {
  if constexpr (sizeof(T) == 8) {
    slot[0][lane] = uint32_t(std::bit_cast<uint64_t>(value));
    slot[1][lane] = uint32_t(std::bit_cast<uint64_t>(value) >> 32);
  } else if constexpr (sizeof(T) == 4) {
    slot[0][lane] = std::bit_cast<uint32_t>(value);
  } else {
    slot[0][lane] = uint32_t(int64_t{value});
  }
}

inline void assign(Lanes& to, const Lanes& from, Mask lanes) {
  if (lanes == kAllLanes) {
    to = from;
    return;
  }
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const uint32_t chosen = -uint32_t(has_lane(lanes, lane));
    to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
  }
}

#ifdef __x86_64__
template <auto function, class... Arguments>
[[gnu::target("avx2,fma,bmi,bmi2,popcnt"), gnu::flatten]] void with_avx2(Arguments... arguments) {
  function(arguments...);
}
#endif

/// `function`, or a copy of it that is compiled for AVX2 if the host has that.
template <auto function>
auto fastest() {
  return []<class... Arguments>(void (*plain)(Arguments...)) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi2"))
      return &with_avx2<function, Arguments...>;
#endif
    return plain;
  }(function);
}

}  // namespace heddle::sim
