#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail {

std::vector<Expected> attention_on_host(const OpCall& call, const Named<HostTensor>& inputs);
std::vector<Case> attention_cases();

}  // namespace heddle::detail
