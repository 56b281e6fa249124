// For an op's entry: checking its operands, and reading its attributes.
#pragma once

#include "heddle/registry/op.hpp"

namespace heddle {

/// Fails with the operand's name and type, and what would fit.
void require(bool holds, const OpCall& call, std::string_view operand, std::string_view would_fit);
/// Requires floats, plain or in a format.
void require_floats(const OpCall& call, std::string_view operand);
/// Of an operand that may be absent.
void require_vector(Constraints& needs, std::string_view operand, Scalar type, const Dim& size,
                    std::string_view meaning);
/// The attribute `axis`, counted from the first. That of a call is an axis of its `x`.
size_t axis_of(const Attributes& attributes, size_t rank);
inline size_t axis_of(const OpCall& call) {
  return axis_of(call.attributes, call.input("x").rank());
}

/// A size in an attribute: a number, or a name that `resolve` has looked up.
Dim size_in(const Attributes& attributes, std::string_view attribute, std::string_view text);
/// An integer attribute. The error for one outside the range names it.
int64_t integer_in(const Attributes& attributes, std::string_view attribute, int64_t lowest,
                   int64_t highest = kMaxDim);

inline bool is_fast(const OpCall& call) { return call.precision() == Precision::fast; }
/// The product of the sizes that schedules plan for.
int64_t planned_count(std::span<const Dim> dims);

/// The source of an optional operand, if it was given.
std::optional<Source> optional_source(const BuildContext& context, Builder& builder,
                                      std::string_view input);

using IndexRule = decltype(OperandSpec::valid_indices);
/// Indices into the first `axes` axes of another operand. None recurs until all have been used.
IndexRule indices_into(std::string operand, std::string table, size_t axes = 1);

/// `q_start`, which cuts the rows of a call's first output into sequences.
OperandSpec starts_operand();
void require_starts(Constraints& needs, const Dim& sequences);

}  // namespace heddle
