#include "heddle/registry/inference.hpp"

#include "heddle/registry/op.hpp"
#include "heddle/support/fail.hpp"

namespace heddle {

void Constraints::require(const Condition& condition, std::string otherwise) {
  if (condition.never()) detail::reject("{}", otherwise);
  if (!condition.always()) kept.push_back({condition, std::move(otherwise)});
}

void Constraints::require(const Condition& condition, std::string_view operand,
                          std::string_view would_fit) {
  if (condition.always()) return;
  require(condition, fmt::format("'{}' is {}, and must be {}", operand,
                                 to_string(call.input(operand)), would_fit));
}

void Constraints::require_shape(std::string_view operand,
                                const std::vector<std::optional<Dim>>& shape,
                                std::string_view would_fit) {
  const Shape& given = call.input(operand).shape;
  require(given.size() == shape.size(), operand, would_fit);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis]) require(equal(given[axis], *shape[axis]), operand, would_fit);
  }
}

std::vector<TensorType> Inference::operator()(const OpCall& call) const {
  Constraints unused{call};
  return infer_(call, unused);
}

Condition broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  Condition all = true;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Dim& wide = to[to.size() - from.size() + axis];
    all = all && (equal(from[axis], wide) || equal(from[axis], 1));
  }
  return all;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape wide = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& dim = wide[a.size() - b.size() + axis];
    dim = broadcast(dim, b[axis]);
  }
  return wide;
}

}  // namespace heddle
