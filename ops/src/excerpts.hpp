// The rules for excerpts that several ops share.
#pragma once

#include "heddle/registry/picks.hpp"

namespace heddle::detail::inline ops {

/// For an op that works on whole rows of `x`, along its attribute `axis` or else the last. Its
/// other operands are needed whole.
Excerpt excerpt_of_rows(const ExcerptRequest& request);

/// The operands of one linear layer of `x`, and the output that it goes into.
struct Layer {
  const char *weight, *bias, *output;
};

Excerpt excerpt_of_layers(const ExcerptRequest& request, std::span<const Layer> layers);

/// The indices of whole runs of `length`, such as heads.
std::vector<int64_t> indices_of_runs(std::span<const int64_t> runs, int64_t length);
/// Each index over `divisor`.
std::vector<int64_t> divided(std::vector<int64_t> indices, int64_t divisor);
HostTensor index_tensor(Shape shape, std::span<const int64_t> indices);

/// The rows of a table that the picks of an operand name, and those picks as indices into them.
std::pair<std::vector<int64_t>, HostTensor> renumbered(const ExcerptRequest& request,
                                                       std::string_view operand, const Picks& picks,
                                                       const Dim& rows);

}  // namespace heddle::detail::inline ops
