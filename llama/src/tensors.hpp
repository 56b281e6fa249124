// ggml's tensors, in heddle's terms. Shapes here have the outermost axis first, unlike ggml's.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ggml.h"
#include "heddle/tensor/tensor_type.hpp"

namespace heddle::llama {

using Node = ggml_tensor;
using Sizes = std::vector<int64_t>;

/// Fails as `unsupported`, with what the plug-in lacks.
void need(bool condition, std::string_view lacking);

/// Empty if heddle has no element with the same bytes.
std::optional<Element> element_of(ggml_type type);
Sizes sizes_of(const Node& tensor);
int64_t count_of(const Sizes& sizes);
TensorType type_with(const Element& element, const Sizes& sizes);

/// The tensor whose memory it is.
inline const Node& root_of(const Node& tensor) {
  return *(tensor.view_src != nullptr ? tensor.view_src : &tensor);
}
bool share_bytes(const Node& a, const Node& b);

/// Whether running it changes any memory.
bool computes(const Node& node);
/// Whether it writes all of its root, in order.
bool fills_root(const Node& node);
/// The sources whose values it takes.
std::vector<const Node*> operands_of(const Node& node);
/// A recurrence gives its outputs and then its state. These are the values in each such part.
Sizes parts_of(const Node& node);

/// Appends all that decides what a node computes, but not where its tensors lie.
void describe(const Node& node, std::string& key);

template <class Plain>
void append(std::string& key, const Plain& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// Some of a tensor's values. Strides count bytes, as does the offset from the tensor's start.
struct Window {
  Window(const Node& tensor);
  /// Of a plain type, with no gaps.
  Window(Sizes sizes, int64_t element_bytes, int64_t start);

  /// Without axes of size 1 before the last `rank`.
  Window last(size_t rank) const;
  Window with_axis(size_t axis) const;
  Window without_axis(size_t axis) const;
  Window slice(size_t axis, int64_t start, int64_t count) const;
  Window swapped(size_t a, size_t b) const;
  friend auto operator<=>(const Window&, const Window&) = default;

  Sizes shape, strides;
  int64_t offset = 0;
};

}  // namespace heddle::llama
