#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::llama {

OpEntry channel_recurrence_op();

}  // namespace heddle::llama
