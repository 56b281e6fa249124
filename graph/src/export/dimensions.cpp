#include "export/dimensions.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline graph {

/// Reads the name of a derived dimension, which tells how it is made: `m*9/2`, `(m+n+3)`,
/// `m[1:-1:2]`, `((n-1)//2+1)`.
class Dimensions::Reader {
 public:
  Reader(Dimensions& dimensions, const std::string& name)
      : dimensions_(dimensions), name_(name), rest_(name) {}

  Formula read() {
    const Formula value = sum();
    if (!rest_.empty()) refuse();
    return value;
  }

 private:
  [[noreturn]] void refuse() const {
    fail(
        ErrorKind::unsupported,
        "an export cannot compute the dimension '{}'. Give a value to the names that it comes from",
        name_);
  }

  bool take(std::string_view sign) {
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  std::string_view word() {
    const size_t length = std::ranges::find_if_not(rest_, is_identifier_character) - rest_.begin();
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }

  int64_t integer() {
    const bool is_negative = take("-");
    const std::optional<int64_t> number = parse_integer(word());
    if (!number) refuse();
    return is_negative ? -*number : *number;
  }

  Formula sum() {
    Formula value = term();
    while (rest_.starts_with('+') || rest_.starts_with('-')) {
      const bool adds = take("+") || !take("-");
      value = adds ? value + term() : value - term();
    }
    return value;
  }

  Formula term() {
    Formula value = factor();
    while (true) {
      if (take("*")) {
        value = dimensions_.product(value, factor(), fmt::format("'{}' is too large", name_));
      } else if (take("//")) {
        value = value / integer();
      } else if (take("/")) {
        value = dimensions_.quotient(value, integer(), fmt::format("'{}' is not whole", name_));
      } else {
        return value;
      }
    }
  }

  Formula factor() {
    Formula value = atom();
    while (take("[")) {
      const auto place = [&](int64_t end) { return end < 0 ? value - -end : smaller(value, end); };
      const Formula start = place(integer());
      if (!take(":")) refuse();
      const Formula stop =
          rest_.starts_with(':') || rest_.starts_with(']') ? value : place(integer());
      const int64_t step = take(":") ? integer() : 1;
      if (!take("]")) refuse();
      value = (stop - start + (step - 1)) / step;
    }
    return value;
  }

  Formula atom() {
    if (take("(")) {
      constexpr int kDeepest = 256;
      if (++depth_ > kDeepest) refuse();
      const Formula value = sum();
      if (!take(")")) refuse();
      --depth_;
      return value;
    }
    const std::string_view text = word();
    if (const std::optional<int64_t> number = parse_integer(text))
      return dimensions_.formulas_.number(*number);
    const auto known = dimensions_.named_.find(text);
    if (known == dimensions_.named_.end()) refuse();
    return known->second;
  }

  Dimensions& dimensions_;
  const std::string& name_;
  std::string_view rest_;
  int depth_ = 0;
};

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
  if (!named_.contains(dim.name)) named_.emplace(dim.name, Reader(*this, dim.name).read());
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
