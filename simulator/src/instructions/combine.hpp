// The operations that atom, red and redux share.
#pragma once

#include <algorithm>

#include "instructions/decoder.hpp"

namespace heddle::sim {

enum class Combine : uint8_t { add, min, max, bit_and, bit_or, bit_xor, exchange, swap, inc, dec };

template <class T>
T combine(Combine operation, bool is_signed, T old, T value) {
  using Signed = std::make_signed_t<T>;
  const bool is_less = is_signed ? Signed(value) < Signed(old) : value < old;
  switch (operation) {
    case Combine::add: return old + value;
    case Combine::min: return is_less ? value : old;
    case Combine::max: return is_less ? old : value;
    case Combine::bit_and: return old & value;
    case Combine::bit_or: return old | value;
    case Combine::bit_xor: return old ^ value;
    case Combine::inc: return old >= value ? 0 : old + 1;
    case Combine::dec: return old == 0 || old > value ? value : old - 1;
    default: return value;
  }
}

}  // namespace heddle::sim
