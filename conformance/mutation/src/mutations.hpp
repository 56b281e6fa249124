// Small faults, put into a program on purpose.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/ir/program.hpp"

namespace heddle::mutation {

enum class Kind : uint8_t {
  barrier,   ///< A barrier, or a wait for copies, is dropped.
  bound,     ///< A loop's start or end, or an operand of a comparison or a clamp, moves by one.
  swap,      ///< Two operands whose order matters trade places.
  constant,  ///< One use of a constant changes: an integer by one, a float by a sixteenth.
};
inline constexpr std::array<std::string_view, 4> kKindNames = {"barrier", "bound", "swap",
                                                               "constant"};

struct Mutation {
  Kind kind;
  Id node;
  uint32_t operand = 0;  ///< A swap takes this one and the next.
  int32_t step = 0;      ///< 1 or -1. A bound with 0 trades `<` and `<=`, which suits floats.
};

/// Every mutation of this kind. Only the buffers' declared counts are left alone.
std::vector<Mutation> mutations_of(const Program& program, Kind kind);
/// The result may break a rule of the IR, as when a constant has to be one.
Program mutate(const Program& program, const Mutation& mutation);
std::string describe(const Program& program, const Mutation& mutation);

}  // namespace heddle::mutation
