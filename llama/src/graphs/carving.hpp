// A ggml view is any strides and offset. Most are a reshape, some slices and a transpose, which
// heddle's passes can see through.
#pragma once

#include "tensors.hpp"

namespace heddle::llama {

struct Carving {
  size_t part;           ///< Of `parts_of` the node that made the values.
  Sizes whole;           ///< Reshape that part to this,
  Sizes starts, counts;  ///< slice each axis,
  Sizes stored;          ///< reshape to this,
  Sizes order;           ///< and transpose.
};

/// How to take a window of `view` from what `maker` gave for their root. Empty if there is no way.
std::optional<Carving> carve(const Node& maker, const Node& view, const Window& window);

}  // namespace heddle::llama
