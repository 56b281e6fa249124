#pragma once

#include "heddle/registry/excerpt.hpp"

namespace heddle::detail::inline ops {

std::vector<Expected> attention_on_host(const OpCall& call, const Named<HostTensor>& inputs);
/// Where a query stands among `length` keys.
int64_t position_on_host(const OpCall& call, int64_t query, int64_t queries, int64_t length);
/// `q_start`, brought within [0, rows] and into order.
std::vector<double> ordered_starts(std::vector<double> starts, int64_t rows);
Excerpt attention_excerpt(const ExcerptRequest& request);
Excerpt paged_attention_excerpt(const ExcerptRequest& request);
std::vector<Case> attention_cases();
std::vector<Case> paged_attention_cases();

/// Requires that the kv heads divide the heads of `q`.
void require_groups(Constraints& needs, const Dim& groups, std::string_view layout);

}  // namespace heddle::detail::inline ops
