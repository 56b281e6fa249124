#pragma once

#include "builtin.hpp"

namespace heddle::ops::matmul {

inline Shape batch_of(const TensorType& type) { return {type.shape.begin(), type.shape.end() - 2}; }
inline bool is_byte(const TensorType& type) { return type.element == i8 || type.element == u8; }

}  // namespace heddle::ops::matmul
