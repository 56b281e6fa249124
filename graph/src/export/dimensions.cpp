#include "export/dimensions.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline graph {

Dimensions::Dimensions(ExportPlan& plan, const Graph& graph, const Types& types)
    : plan_(plan), formulas_(*plan.formulas) {
  for (const Graph::Input& input : graph.inputs) {
    for (const Dim& dim : types[input.name].type.shape) {
      if (!dim.is_named()) continue;
      if (input.kind == Graph::Kind::constant)
        reject("the constant '{}' has the dimension '{}', which needs a value", input.name,
               dim.name);
      if (named_.contains(dim.name)) continue;
      named_.emplace(dim.name, formulas_.size(plan.sizes.size(), dim.bound));
      plan.sizes.push_back({.name = dim.name, .most = uint32_t(dim.bound)});
    }
  }
  for (const Graph::Input& input : graph.inputs) add_value(input.name, types[input.name].type);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    // A call may know more of a name than the value's type does.
    for (const auto& input : types.node(i).call.inputs) {
      for (const Dim& dim : input.second.shape) of(dim);
    }
    for (const std::string& result : graph.nodes[i].results) add_value(result, types[result].type);
  }
}

Formula Dimensions::of(const Dim& dim) {
  if (!dim.is_named()) return formulas_.number(dim.size);
  if (!named_.contains(dim.name)) named_.emplace(dim.name, lowered(dim));
  const Formula value = named_.at(dim.name);
  formulas_.require_at_most(value, dim.bound, fmt::format("'{}' is past {}", dim.name, dim.bound));
  const auto size = std::ranges::find(plan_.sizes, dim.name, &ExportPlan::Size::name);
  if (size != plan_.sizes.end()) {
    size->multiple_of = std::lcm(size->multiple_of, dim.multiple_of);
  } else {
    quotient(value, dim.multiple_of,
             fmt::format("'{}' is not a multiple of {}", dim.name, dim.multiple_of));
  }
  return value;
}

Formula Dimensions::lowered(const Dim& dim) {
  if (!dim.expression) {
    fail(
        ErrorKind::unsupported,
        "an export cannot compute the dimension '{}'. Give a value to the names that it comes from",
        dim.name);
  }
  Formula a = of(dim.operands()[0]);
  for (const Dim& operand : dim.operands().subspan(1)) {
    const Formula b = of(operand);
    switch (dim.op()) {
      case Dim::Op::sum: a = a + b; break;
      case Dim::Op::product: a = product(a, b, fmt::format("'{}' is too large", dim.name)); break;
      case Dim::Op::difference: a = a - b; break;
      case Dim::Op::exact_quotient:
        a = quotient(a, operand.size, fmt::format("'{}' is not whole", dim.name));
        break;
      case Dim::Op::quotient: a = a / b; break;
      case Dim::Op::min: a = smaller(a, b); break;
      default: a = choose(equals(a, 1), b, a);
    }
  }
  return a;
}

Formula Dimensions::product(Formula a, Formula b, const std::string& otherwise) {
  formulas_.require_at_most(a, UINT32_MAX, otherwise);
  formulas_.require_at_most(b, UINT32_MAX, otherwise);
  const Formula result = a * b;
  formulas_.require_at_most(result, UINT32_MAX, otherwise);
  return result;
}

Formula Dimensions::quotient(Formula a, int64_t divisor, const std::string& otherwise) {
  formulas_.require(equals(a % divisor, 0), otherwise);
  if (divisor > 0 && divisor <= kMaxDim) granule_ = std::min(std::lcm(granule_, divisor), kMaxDim);
  return a / divisor;
}

void Dimensions::add_value(const std::string& value, const TensorType& type) {
  const std::string too_large = fmt::format(
      "'{}' is {}, and an operand holds less than 4 GiB and 2^32 values", value, to_string(type));
  const auto count = [&](const std::vector<Formula>& shape, uint32_t times) {
    Formula all = formulas_.number(times);
    for (const Formula size : shape) all = product(all, size, too_large);
    return all;
  };
  std::vector<Formula> whole;
  for (const Dim& dim : type.shape) whole.push_back(of(dim));
  for (const Plane& plane : planes_of(type.element)) {
    std::vector<Formula> shape = whole;
    for (size_t i = 0; i < plane.block.size() && i < shape.size(); ++i) {
      Formula& size = shape[shape.size() - 1 - i];
      size = plane.block[i] == Plane::kWhole ? formulas_.number(1)
                                             : (size + (plane.block[i] - 1)) / plane.block[i];
    }
    if (plane.transposed) std::swap(shape.back(), shape[shape.size() - 2]);
    if (!shape.empty()) shape.back() = shape.back() * plane.elements_per_block;
    if (plane.single) shape = {formulas_.number(1)};
    planes_[value].push_back({plane.type, shape, count(shape, size_of(plane.type))});
  }
  if (type.element.format() != nullptr) count(whole, 1);
}

}  // namespace heddle::detail::inline graph
