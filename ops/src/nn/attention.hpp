#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail {

std::vector<Expected> attention_on_host(const OpCall& call, const Named<HostTensor>& inputs);
std::vector<Case> attention_cases();
std::vector<Case> paged_attention_cases();

/// Of an operand that may be absent.
void require_vector(const OpCall& call, std::string_view operand, Scalar type, const Dim& size,
                    std::string_view meaning);
/// Requires that the kv heads divide the heads of `q`.
void require_groups(const OpCall& call, const Dim& groups, std::string_view layout);

}  // namespace heddle::detail
