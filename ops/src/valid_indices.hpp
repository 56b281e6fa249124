// Data for operands that hold indices, for which most random numbers would mean nothing.
#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail::inline ops {

using IndexRule = decltype(OperandSpec::valid_indices);

/// Indices into the first `axes` axes of another operand. None recurs until all have been used.
IndexRule indices_into(std::string operand, std::string table, size_t axes = 1);
/// `kv_len`, where every key is in use.
std::vector<double> full_lengths(const OpCall& call, uint64_t seed);
/// `q_start`, where the sequences share the rows evenly.
std::vector<double> even_starts(const OpCall& call, uint64_t seed);

}  // namespace heddle::detail::inline ops
