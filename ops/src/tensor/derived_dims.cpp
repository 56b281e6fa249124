#include "tensor/derived_dims.hpp"

#include <algorithm>
#include <numeric>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline ops {
namespace {

/// Splits at the signs that no brackets enclose.
std::vector<std::string> split_formula(std::string_view formula, char sign) {
  std::vector<std::string> parts(1);
  int depth = 0;
  for (const char character : formula) {
    depth += character == '(' ? 1 : character == ')' ? -1 : 0;
    if (character == sign && depth == 0) {
      parts.emplace_back();
    } else {
      parts.back() += character;
    }
  }
  return parts;
}

bool is_product(std::string_view name) {
  return split_formula(name, '*').size() > 1 || split_formula(name, '/').size() > 1;
}

int64_t multiply(int64_t a, int64_t b) {
  if (double(a) * double(b) > 0x1p62) reject("a size derived from named dimensions is too large");
  return a * b;
}

}  // namespace

Dim derived_dim(std::string name, double bound, int64_t multiple_of) {
  // A formula holds those of its operands, so in a graph it can double with each node.
  constexpr size_t kLongestFormula = 1 << 14;
  if (name.size() > kLongestFormula) {
    reject("the formula of a size derived from named dimensions is past the limit of {} bytes",
           kLongestFormula);
  }
  Dim dim(1);
  dim.name = std::move(name);
  dim.bound = int64_t(std::min(bound, double(kMaxDim)));
  // Kernels use only the powers of two.
  dim.multiple_of = uint32_t(std::gcd(multiple_of, 1 << 16));
  return dim;
}

Dim product_dim(std::span<const Dim> named, int64_t times, int64_t over) {
  if (named.empty() || times == 0) return times / over;
  if (named.size() == 1 && times == over) return named[0];
  const int64_t divisor = over;
  auto bound = double(times);
  int64_t multiple_of = times;
  std::vector<std::string> factors;
  for (const Dim& dim : named) {
    bound *= dim.bound == kMaxDim ? 0x1p100 : double(dim.bound);
    multiple_of = std::gcd(multiple_of, 1 << 30) * dim.multiple_of;
    const std::vector<std::string> fraction = split_formula(dim.name, '/');
    if (fraction.size() > 1) over = multiply(over, parse_integer(fraction[1]).value_or(1));
    for (const std::string& factor : split_formula(fraction[0], '*')) {
      const std::optional<int64_t> number = parse_integer(factor);
      times = multiply(times, number.value_or(1));
      if (!number) factors.push_back(factor);
    }
  }
  std::ranges::sort(factors);
  const int64_t common = std::gcd(times, over);
  if (times != common) factors.push_back(std::to_string(times / common));
  return derived_dim(join(factors, "*") + (over == common ? "" : fmt::format("/{}", over / common)),
                     bound / double(divisor), multiple_of / std::gcd(multiple_of, divisor));
}

Dim sum_dim(const Dim& a, const Dim& b) {
  if (!a.is_named() && !b.is_named()) return a.size + b.size;
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  if (a == b) return product_dim({&a, 1}, 2, 1);
  std::vector<std::string> terms;
  int64_t constant = 0;
  int64_t bound = 0;
  int64_t multiple_of = 0;
  for (const Dim& dim : {a, b}) {
    bound += dim.is_named() ? dim.bound : dim.size;
    multiple_of = std::gcd(multiple_of, dim.is_named() ? dim.multiple_of : dim.size);
    std::string name = dim.is_named() ? dim.name : std::to_string(dim.size);
    if (name.starts_with('(') && name.ends_with(')') && !is_product(name))
      name = name.substr(1, name.size() - 2);
    for (const std::string& term : split_formula(name, '+')) {
      const std::optional<int64_t> number = parse_integer(term);
      constant += number.value_or(0);
      if (!number) terms.push_back(term);
    }
  }
  std::ranges::sort(terms);
  if (constant != 0) terms.push_back(std::to_string(constant));
  return derived_dim("(" + join(terms, "+") + ")", double(bound), multiple_of);
}

std::string as_one_term(const Dim& dim) {
  return is_product(dim.name) ? "(" + dim.name + ")" : dim.name;
}

}  // namespace heddle::detail::inline ops
