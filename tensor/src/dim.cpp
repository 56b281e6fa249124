// A product is a fraction times its sorted factors. A sum is its sorted terms, which have no common
// divisor, and then any number. Neither holds another of its kind.
#include "heddle/tensor/dim.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "heddle/support/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {

struct Dim::Expression {
  Op op;
  Shape operands;
  int64_t least, most;
};

namespace {

using DimOp = Dim::Op;

constexpr int64_t kUnbounded = INT64_MAX;

int64_t compute(DimOp op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case DimOp::sum: return __builtin_add_overflow(a, b, &result) ? kUnbounded : result;
    case DimOp::product: return __builtin_mul_overflow(a, b, &result) ? kUnbounded : result;
    case DimOp::difference: return a > b ? a - b : 0;
    case DimOp::exact_quotient:
    case DimOp::quotient: return b == 0 ? 0 : a / b;
    case DimOp::remainder: return b == 0 ? a : a % b;
    case DimOp::min: return std::min(a, b);
    case DimOp::max: return std::max(a, b);
    case DimOp::broadcast: return a == 1 ? b : a;
    case DimOp::equal: return a == b ? 1 : 0;
    default: return a <= b ? 1 : 0;
  }
}

int64_t compute_exactly(DimOp op, int64_t a, int64_t b) {
  const int64_t result = compute(op, a, b);
  if (result == kUnbounded) detail::reject("a size is too large for 64 bits");
  return result;
}

bool are_numbers(const Dim& a, const Dim& b) { return !a.is_named() && !b.is_named(); }

int64_t least_of(const Dim& dim) {
  return dim.expression ? dim.expression->least : dim.is_named() ? 0 : dim.size;
}

/// The range and the divisor of an expression's values.
struct Facts {
  explicit Facts(const Dim& dim) : least(least_of(dim)), most(dim.most()), divisor(dim.divisor()) {}

  void apply(DimOp op, const Facts& b) {
    const auto shrunk = [&](int64_t by) {
      return most == kUnbounded ? most : compute(op, most, by);
    };
    const int64_t whole = divisor;
    divisor = std::gcd(divisor, b.divisor);
    switch (op) {
      case DimOp::difference: return set(compute(op, least, b.most), shrunk(b.least));
      case DimOp::exact_quotient:
      case DimOp::quotient:
        divisor = op == DimOp::exact_quotient ? whole / divisor : 1;
        return set(b.least == 0 ? 0 : least / b.most, shrunk(std::max<int64_t>(b.least, 1)));
      case DimOp::remainder: return set(0, b.least == 0 ? most : std::min(most, b.most - 1));
      case DimOp::broadcast: return set(std::min(least, b.least), std::max(most, b.most));
      case DimOp::equal:
      case DimOp::at_most: divisor = 1; return set(0, 1);
      case DimOp::product:
        divisor = std::gcd(whole, kLargestDivisor) * std::gcd(b.divisor, kLargestDivisor);
        [[fallthrough]];
      default: return set(compute(op, least, b.least), compute(op, most, b.most));
    }
  }

  void set(int64_t low, int64_t high) {
    least = low;
    most = high;
  }

  /// Kernels use only the powers of two.
  static constexpr int64_t kLargestDivisor = 1 << 16;
  int64_t least, most, divisor;
};

std::string text_of(const Dim& dim) { return dim.is_named() ? dim.name : std::to_string(dim.size); }

std::string text_of(DimOp op, const Shape& operands) {
  std::vector<std::string> parts;
  std::ranges::transform(operands, std::back_inserter(parts),
                         [](const Dim& dim) { return text_of(dim); });
  const auto between = [&](const char* sign) { return "(" + detail::join(parts, sign) + ")"; };
  const DimOp last = operands.back().op();
  if ((op == DimOp::quotient || op == DimOp::remainder) &&
      (last == DimOp::product || last == DimOp::exact_quotient))
    parts.back() = "(" + parts.back() + ")";
  switch (op) {
    case DimOp::product: return detail::join(parts, "*");
    case DimOp::exact_quotient: return detail::join(parts, "/");
    case DimOp::sum: return between("+");
    case DimOp::difference: return between("-");
    case DimOp::quotient: return between("//");
    case DimOp::remainder: return between("%");
    case DimOp::equal: return between("==");
    case DimOp::at_most: return between("<=");
    case DimOp::min: return "min" + between(",");
    case DimOp::max: return "max" + between(",");
    default: return "either" + between(",");
  }
}

/// The expression as it stands, unless it is a number.
Dim make_dim(DimOp op, Shape operands) {
  if (operands.size() == 1) return operands[0];
  if (are_numbers(operands[0], operands[1]))
    return compute_exactly(op, operands[0].size, operands[1].size);
  Facts facts(operands[0]);
  for (const Dim& operand : std::span(operands).subspan(1)) facts.apply(op, Facts(operand));
  if (facts.most == 0) return 0;
  Dim dim(1);
  dim.name = text_of(op, operands);
  // An expression holds those of its operands, so in a graph it can double with each node.
  constexpr size_t kLongestText = 1 << 14;
  if (dim.name.size() > kLongestText) {
    detail::reject(
        "the formula of a size derived from named dimensions is past the limit of {} bytes",
        kLongestText);
  }
  dim.bound = std::min(facts.most, kMaxDim);
  dim.multiple_of = uint32_t(std::gcd(facts.divisor, Facts::kLargestDivisor));
  dim.expression = std::make_shared<const Dim::Expression>(
      Dim::Expression{op, std::move(operands), facts.least, facts.most});
  return dim;
}

/// For an op whose operands can be regrouped, reordered and repeated.
Dim make_set(DimOp op, const Dim& a, const Dim& b) {
  Shape operands;
  for (const Dim& dim : {a, b}) {
    const std::span<const Dim> parts = dim.op() == op ? dim.operands() : std::span(&dim, 1);
    operands.insert(operands.end(), parts.begin(), parts.end());
  }
  std::ranges::sort(operands, std::greater(), &Dim::is_named);
  std::ranges::sort(operands.begin(), std::ranges::partition_point(operands, &Dim::is_named), {},
                    &Dim::name);
  operands.erase(std::ranges::unique(operands).begin(), operands.end());
  if (const size_t last = operands.size() - 1; last > 0 && !operands[last - 1].is_named()) {
    operands[last - 1] = compute(op, operands[last - 1].size, operands[last].size);
    operands.pop_back();
  }
  return make_dim(op, std::move(operands));
}

struct Product {
  explicit Product(const Dim& dim) {
    const bool is_fraction = dim.op() == DimOp::exact_quotient;
    const Dim& whole = is_fraction ? dim.operands()[0] : dim;
    if (is_fraction) over = dim.operands()[1].size;
    for (const Dim& factor :
         whole.op() == DimOp::product ? whole.operands() : std::span(&whole, 1)) {
      if (factor.is_named()) factors.push_back(factor);
      if (!factor.is_named()) times = factor.size;
    }
  }

  void scale(int64_t up, int64_t down) {
    const int64_t left = std::gcd(times, down), right = std::gcd(up, over);
    times = compute_exactly(DimOp::product, times / left, up / right);
    over = compute_exactly(DimOp::product, over / right, down / left);
  }

  Dim dim() const {
    if (factors.empty() || times == 0) return times / over;
    Shape all = factors;
    std::ranges::sort(all, {}, &Dim::name);
    if (times != 1) all.emplace_back(times);
    const Dim whole = make_dim(DimOp::product, std::move(all));
    return over == 1 ? whole : make_dim(DimOp::exact_quotient, {whole, over});
  }

  Shape factors;
  int64_t times = 1, over = 1;
};

struct Sum {
  struct Term {
    Dim unit;
    int64_t count = 0;
  };

  explicit Sum(const Dim& dim) { add(dim, 1); }

  void add(const Dim& dim, int64_t count) {
    Product product(dim);
    count = compute_exactly(DimOp::product, count, product.times);
    product.times = 1;
    const Dim unit = product.dim();
    if (unit.op() == DimOp::sum) {
      for (const Dim& term : unit.operands()) add(term, count);
    } else {
      int64_t& total =
          unit.is_named() ? terms.try_emplace(unit.name, Term{unit}).first->second.count : number;
      total = compute_exactly(DimOp::sum, total, count);
    }
  }

  Dim dim() const {
    int64_t common = number;
    for (const auto& [text, term] : terms) common = std::gcd(common, term.count);
    if (common == 0) return 0;
    Shape parts;
    for (const auto& [text, term] : terms) {
      if (term.count != 0) parts.push_back(term.unit * (term.count / common));
    }
    if (number != 0) parts.emplace_back(number / common);
    return make_dim(DimOp::sum, std::move(parts)) * common;
  }

  Named<Term> terms;
  int64_t number = 0;
};

/// The two, less the terms that they share.
std::pair<Dim, Dim> cancelled(const Dim& a, const Dim& b) {
  Sum left(a), right(b);
  const auto cancel = [](int64_t& x, int64_t& y) {
    const int64_t shared = std::min(x, y);
    x -= shared;
    y -= shared;
  };
  cancel(left.number, right.number);
  for (auto& [text, term] : left.terms) {
    if (right.terms.contains(text)) cancel(term.count, right.terms.at(text).count);
  }
  return {left.dim(), right.dim()};
}

bool is_always_at_most(const Dim& a, const Dim& b) {
  if (a == b || a.most() <= least_of(b)) return true;
  if (are_numbers(a, b)) return false;
  const auto is_at_most_b = [&](const Dim& part) { return is_always_at_most(part, b); };
  if (a.op() == DimOp::min) return std::ranges::any_of(a.operands(), is_at_most_b);
  if (a.op() == DimOp::difference) return is_at_most_b(a.operands()[0]);
  const auto [left, right] = cancelled(a, b);
  return left.most() <= least_of(right);
}

}  // namespace

Dim Dim::named(std::string_view name, int64_t bound) {
  if (!detail::is_identifier(name))
    detail::reject("'{}' cannot name a dimension: use letters, digits and underscores", name);
  Dim dim(1);
  dim.name = name;
  dim.bound = bound;
  return dim;
}

Dim::Op Dim::op() const { return expression ? expression->op : is_named() ? Op::name : Op::number; }

std::span<const Dim> Dim::operands() const {
  return expression ? expression->operands : std::span<const Dim>();
}

int64_t Dim::most() const {
  if (!is_named()) return size;
  return bound < kMaxDim ? bound : expression ? expression->most : kUnbounded;
}

int64_t Dim::at(const Named<int64_t>& sizes) const {
  if (!is_named()) return size;
  if (!expression) {
    const auto found = sizes.find(name);
    if (found == sizes.end()) detail::reject("the dimension '{}' needs a value", name);
    return found->second;
  }
  int64_t value = operands()[0].at(sizes);
  for (const Dim& operand : operands().subspan(1)) value = compute(op(), value, operand.at(sizes));
  return value;
}

void Dim::add_names(Named<Dim>& names) const {
  if (op() == Op::name) names.try_emplace(name, *this);
  for (const Dim& operand : operands()) operand.add_names(names);
}

Dim operator+(const Dim& a, const Dim& b) {
  if (are_numbers(a, b)) return compute_exactly(DimOp::sum, a.size, b.size);
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  Sum sum(a);
  sum.add(b, 1);
  return sum.dim();
}

Dim operator-(const Dim& a, const Dim& b) {
  if (b.is(0)) return a;
  if (a.op() == DimOp::difference) return a.operands()[0] - (a.operands()[1] + b);
  const auto [left, right] = cancelled(a, b);
  return right.is(0) ? left : make_dim(DimOp::difference, {left, right});
}

Dim operator*(const Dim& a, const Dim& b) {
  if (are_numbers(a, b)) return compute_exactly(DimOp::product, a.size, b.size);
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  Product all(a);
  const Product more(b);
  all.factors.insert(all.factors.end(), more.factors.begin(), more.factors.end());
  all.scale(more.times, more.over);
  return all.dim();
}

Dim exact_div(const Dim& a, const Dim& b) {
  if (b.is(0) || b.is(1)) return b.is(0) ? b : a;
  Product all(a);
  const Product divisor(b);
  Shape left;
  for (const Dim& factor : divisor.factors) {
    const auto same = std::ranges::find(all.factors, factor);
    if (same == all.factors.end()) left.push_back(factor);
    if (same != all.factors.end()) all.factors.erase(same);
  }
  all.scale(divisor.over, divisor.times);
  if (left.empty()) return all.dim();
  const int64_t over = std::exchange(all.over, 1);
  return make_dim(DimOp::quotient, {all.dim(), product(left) * over});
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b.is(0) || (!b.is_named() && (a % b).is(0))) return exact_div(a, b);
  return make_dim(DimOp::quotient, {a, b});
}

Dim operator%(const Dim& a, const Dim& b) {
  if (b.is(0)) return a;
  const Product whole(a), divisor(b);
  const bool leaves_none =
      whole.over == 1 && whole.times % divisor.times == 0 &&
      std::ranges::includes(whole.factors, divisor.factors, {}, &Dim::name, &Dim::name);
  return leaves_none ? 0 : make_dim(DimOp::remainder, {a, b});
}

Dim ceil_div(const Dim& a, int64_t b) { return ((a % b).is(0) ? a : a + (b - 1)) / b; }

Dim min(const Dim& a, const Dim& b) {
  return is_always_at_most(a, b) ? a : is_always_at_most(b, a) ? b : make_set(DimOp::min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  return is_always_at_most(a, b) ? b : is_always_at_most(b, a) ? a : make_set(DimOp::max, a, b);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  if (!a.is_named() || !b.is_named()) return a.is_named() ? b : a;
  return make_set(DimOp::broadcast, a, b);
}

Dim product(std::span<const Dim> dims) {
  return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies());
}

Condition equal(const Dim& a, const Dim& b) {
  if (are_numbers(a, b)) return a.size == b.size;
  const auto [left, right] = cancelled(a, b);
  if (left.most() < least_of(right) || right.most() < least_of(left)) return false;
  return Condition(make_dim(DimOp::equal, {left, right}));
}

Condition at_most(const Dim& a, const Dim& b) {
  if (is_always_at_most(a, b)) return true;
  return b.most() < least_of(a) ? Condition(false) : Condition(make_dim(DimOp::at_most, {a, b}));
}

Condition divides(const Dim& a, const Dim& b) { return equal(b % a, 0); }

Condition operator&&(const Condition& a, const Condition& b) {
  return Condition(min(a.holds, b.holds));
}

Condition operator||(const Condition& a, const Condition& b) {
  return Condition(max(a.holds, b.holds));
}

std::string to_string(const Dim& dim) {
  return !dim.is_named() || dim.bound == kMaxDim ? text_of(dim)
                                                 : fmt::format("{}<={}", dim.name, dim.bound);
}

std::string to_string(const Shape& shape) {
  std::vector<std::string> dims;
  for (const Dim& dim : shape) dims.push_back(to_string(dim));
  return "[" + detail::join(dims, ",") + "]";
}

}  // namespace heddle
