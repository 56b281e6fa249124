// Makes an instruction from a function of one lane's values: `Result f(Mode, Inputs...)`.
#pragma once

#include <utility>

#include "instructions/decoder.hpp"

namespace heddle::sim {

/// `function` runs in inactive lanes too, so it must be defined for every input.
template <auto function>
void each_lane(Warp& warp, const Instruction& instruction) {
  [&]<class Result, class... Inputs>(Result (*)(Mode, Inputs...)) {
    [&]<size_t... position>(std::index_sequence<position...>) {
      const Mode mode = instruction.mode;
      const std::array<const Lanes*, sizeof...(Inputs)> inputs = {
          &warp.operand(instruction, position + 1)...};
      std::array<Lanes, (sizeof(Result) + 3) / 4> result;
      for (uint32_t lane = 0; lane < kLanes; ++lane)
        put(result.data(), lane, function(mode, get<Inputs>(inputs[position], lane)...));
      Lanes* const to = &warp.operand(instruction, 0);
      const Mask active = warp.active;
      for (size_t part = 0; part < result.size(); ++part) assign(to[part], result[part], active);
    }(std::index_sequence_for<Inputs...>{});
  }(function);
}

/// A predicate while it is computed. Unlike `bool`, it is as wide as its slot.
enum class Truth : uint32_t { no, yes };  // NOLINT(performance-enum-size)

template <class T>
constexpr Type type_of() {
  if (std::is_same_v<T, Truth>) return kPredicate;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kF32 : kF64;
  return sizeof(T) == 2 ? kB16 : sizeof(T) == 4 ? kB32 : kB64;
}

/// For operands that are already bound.
template <auto function>
void use_lanewise(Decoder& in) {
  in.out.run = fastest<each_lane<function>>();
}

/// Also binds the operands, by the function's types.
template <auto function>
void lanewise(Decoder& in) {
  [&]<class Result, class... Inputs>(Result (*)(Mode, Inputs...)) {
    in.result(type_of<Result>());
    (in.input(type_of<Inputs>()), ...);
  }(function);
  use_lanewise<function>(in);
}

/// Calls `visit` with an unsigned value that is as wide as `type`.
void with_width(const Type& type, const auto& visit) {
  if (type.bits == 16) return visit(uint16_t{});
  if (type.bits == 32) return visit(uint32_t{});
  if (type.bits == 64) return visit(uint64_t{});
  refuse("this instruction takes no .{}", type.name);
}

/// The same, but signed if `type` is.
void with_integer(const Type& type, const auto& visit) {
  with_width(type,
             [&]<class T>(T) { type.is_signed() ? visit(std::make_signed_t<T>{}) : visit(T{}); });
}

/// The low `bits` of `value`, extended.
template <class T>
T extend(T value, uint32_t bits, bool is_signed) {
  const T sign = T{1} << (bits - 1);
  const T flip = is_signed ? sign : 0;
  return ((value & (sign | (sign - 1))) ^ flip) - flip;
}

/// Runs the instruction that was decoded with the host's arithmetic rounding this way.
void round_host_arithmetic(Decoder& in, Rounding rounding);

}  // namespace heddle::sim
