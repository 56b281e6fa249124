#pragma once

#include <memory>

#include "heddle/registry/op.hpp"

namespace example {

heddle::OpEntry squared_relu_op();
heddle::OpEntry router_op(const heddle::Registry& registry);
heddle::OpEntry alibi_attention_op(const heddle::Registry& registry);
std::shared_ptr<const heddle::Format> tq2_0_format();

}  // namespace example
