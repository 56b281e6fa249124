#pragma once

#include "builtin.hpp"
#include "heddle/registry/excerpt.hpp"

namespace heddle::ops::attention {

/// Requires that the kv heads divide the heads of `q`.
void require_groups(Constraints& needs, const Dim& groups, std::string_view layout);
/// Checks what all forms of attention have in common, and gives their outputs. `scores` is what a
/// mask broadcasts to.
std::vector<TensorType> infer_outputs(Constraints& needs, const Shape& scores);
/// Valid data for `kv_len`: every key is in use.
std::vector<double> full_lengths(const OpCall& call, uint64_t seed);

/// Whether `nn.multi_head_attention` has this operand's heads side by side.
inline bool has_heads(std::string_view operand) {
  return operand == "q" || operand == "k" || operand == "v";
}
/// Its call with q, k, v and y as [B,H,S,D].
OpCall by_heads(const OpCall& call);

// What the references share.
std::vector<Expected> attention_on_host(const OpCall& call, const Named<HostTensor>& inputs);
/// Where a query stands among `length` keys.
int64_t position_on_host(const OpCall& call, int64_t query, int64_t queries, int64_t length);
/// `q_start`, brought within [0, rows] and into order.
std::vector<double> ordered_starts(std::vector<double> starts, int64_t rows);
Excerpt attention_excerpt(const ExcerptRequest& request);
Excerpt multi_head_excerpt(const ExcerptRequest& request);
Excerpt paged_attention_excerpt(const ExcerptRequest& request);

}  // namespace heddle::ops::attention
