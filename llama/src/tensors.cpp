#include "tensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "ggml-impl.h"
#include "heddle/tensor/format.hpp"

namespace heddle::llama {
namespace {

std::optional<Element> find_element(ggml_type type) try {
  if (ggml_type_size(type) == 0) return std::nullopt;
  const Element element = parse_element(ggml_type_name(type));
  const std::vector<View> planes = contiguous_planes({element, {ggml_blck_size(type)}});
  const bool is_same = planes.size() == 1 &&
                       size_t(planes[0].count()) * size_of(planes[0].type) == ggml_type_size(type);
  return is_same ? std::optional(element) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

void describe_layout(const Node& tensor, std::string& key) {
  append(key, tensor.type);
  append(key, tensor.ne);
  append(key, tensor.nb);
}

}  // namespace

void need(bool condition, std::string_view lacking) {
  if (!condition) throw Error(ErrorKind::unsupported, fmt::format("heddle has no {}", lacking));
}

std::optional<Element> element_of(ggml_type type) {
  static const auto elements = [] {
    std::array<std::optional<Element>, GGML_TYPE_COUNT> all;
    for (size_t each = 0; each < all.size(); ++each) all[each] = find_element(ggml_type(each));
    return all;
  }();
  return elements.at(type);
}

Sizes sizes_of(const Node& tensor) { return {std::rbegin(tensor.ne), std::rend(tensor.ne)}; }

int64_t count_of(const Sizes& sizes) {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

TensorType type_with(const Element& element, const Sizes& sizes) {
  return {element, {sizes.begin(), sizes.end()}};
}

bool share_bytes(const Node& a, const Node& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data);
  const auto second = reinterpret_cast<uintptr_t>(b.data);
  return first < second + ggml_nbytes(&b) && second < first + ggml_nbytes(&a);
}

bool computes(const Node& node) { return !ggml_op_is_empty(node.op) && !ggml_is_empty(&node); }

bool fills_root(const Node& node) {
  const Node& root = root_of(node);
  return node.op != GGML_OP_SET_ROWS && ggml_is_contiguous(&node) && ggml_is_contiguous(&root) &&
         ggml_nbytes(&node) == ggml_nbytes(&root);
}

std::vector<const Node*> operands_of(const Node& node) {
  const int count = node.op == GGML_OP_CPY ? 1 : node.op == GGML_OP_SET_ROWS ? 2 : GGML_MAX_SRC;
  std::vector<const Node*> operands(node.src, node.src + count);
  std::erase(operands, nullptr);
  return operands;
}

Sizes parts_of(const Node& node) {
  const int64_t all = ggml_nelements(&node);
  constexpr std::array kRecurrences = {GGML_OP_SSM_SCAN, GGML_OP_GATED_DELTA_NET,
                                       GGML_OP_GATED_LINEAR_ATTN, GGML_OP_RWKV_WKV6,
                                       GGML_OP_RWKV_WKV7};
  if (std::ranges::count(kRecurrences, node.op) == 0) return {all};
  const int64_t outputs = ggml_nelements(node.src[node.op == GGML_OP_GATED_DELTA_NET ? 2 : 1]);
  return {outputs, all - outputs};
}

void describe(const Node& node, std::string& key) {
  append(key, node.op);
  append(key, node.op_params);
  append(key, fills_root(node));
  describe_layout(node, key);
  for (const Node* source : node.src) {
    append(key, source != nullptr);
    if (source != nullptr) describe_layout(*source, key);
  }
}

Window::Window(const Node& tensor)
    : shape(sizes_of(tensor)), strides(std::rbegin(tensor.nb), std::rend(tensor.nb)) {}

Window::Window(Sizes sizes, int64_t element_bytes, int64_t start)
    : shape(std::move(sizes)), strides(shape.size()), offset(start) {
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), element_bytes,
                      std::multiplies());
}

Window Window::last(size_t rank) const {
  return shape.size() > rank && shape[0] == 1 ? without_axis(0).last(rank) : *this;
}

Window Window::with_axis(size_t axis) const {
  Window more = *this;
  more.shape.insert(more.shape.begin() + ptrdiff_t(axis), 1);
  more.strides.insert(more.strides.begin() + ptrdiff_t(axis), 0);
  return more;
}

Window Window::without_axis(size_t axis) const {
  Window fewer = *this;
  fewer.shape.erase(fewer.shape.begin() + ptrdiff_t(axis));
  fewer.strides.erase(fewer.strides.begin() + ptrdiff_t(axis));
  return fewer;
}

Window Window::slice(size_t axis, int64_t start, int64_t count) const {
  Window part = *this;
  part.shape[axis] = count;
  part.offset += start * strides[axis];
  return part;
}

Window Window::swapped(size_t a, size_t b) const {
  Window other = *this;
  std::swap(other.shape[a], other.shape[b]);
  std::swap(other.strides[a], other.strides[b]);
  return other;
}

}  // namespace heddle::llama
