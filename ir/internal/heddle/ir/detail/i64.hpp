// An i64 is a `pack` of two u32s. The builder writes its arithmetic out on those, as it does a
// vector's, so passes, printers and the interpreter see only 32-bit values.
#pragma once

#include <span>
#include <vector>

#include "heddle/ir/expr.hpp"

namespace heddle::detail::inline ir {

struct Halves {
  Expr low, high;
};

/// Of an i64, or of a narrower integer once it is extended.
Halves halves_of(Expr value);
Expr join_halves(Expr low, Expr high);
/// The u32 halves of each element of an i64 or a vector of them, low first, and the way back.
std::vector<Expr> words_of_i64(Expr values);
Expr i64_of_words(std::span<const Expr> words);

/// `start + offset`, as a position in a buffer. The u32 `offset`, and those added later, stay apart
/// as the 32-bit offset of the access, so together they must span less than 4 GiB.
Expr offset_from(Expr start, Expr offset);

/// A position as an access takes it. A u32 has no base.
struct Position {
  Expr offset, base;
};
Position split_position(Expr position, uint32_t unit_bytes);

/// An arithmetic op on scalars, of which the result or an operand is an i64.
Expr expand_i64(const Node& node, std::span<const Expr> operands);

}  // namespace heddle::detail::inline ir
