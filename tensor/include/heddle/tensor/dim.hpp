// Sizes: numbers, names, and expressions of them. docs/sizes.md says how they are used.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace heddle {

/// Values by name.
template <class Value>
using Named = std::map<std::string, Value, std::less<>>;

/// The longest that one axis can be. As a `bound` it means that there is none.
inline constexpr int64_t kMaxDim = 0x7fffffff;

/// A size, which is never negative: a number, a name whose value is given at launch, or an
/// expression of names. Expressions are kept in one canonical form, so `b * s * 8` equals
/// `s * 8 * b`.
struct Dim {
  // clang-format off
  enum class Op : uint8_t {
    number, name, sum, product, difference, exact_quotient, quotient, remainder, min, max,
    broadcast, equal, at_most,
  };
  // clang-format on
  struct Expression;

  int64_t size = 0;          ///< For a name or an expression, the size that schedules plan for.
  std::string name;          ///< For an expression, its text, such as `b*s`.
  int64_t bound = kMaxDim;   ///< The most that a name may stand for.
  uint32_t multiple_of = 1;  ///< What a name's value is known to be a multiple of.
  std::shared_ptr<const Expression> expression;

  Dim(int64_t constant = 0) : size(constant) {}
  static Dim named(std::string_view name, int64_t bound = kMaxDim);

  /// Whether its value is given at launch.
  bool is_named() const { return !name.empty(); }
  bool is(int64_t constant) const { return !is_named() && size == constant; }
  /// False only if the two certainly differ.
  bool may_equal(const Dim& other) const {
    return is_named() || other.is_named() || size == other.size;
  }
  /// Whether the two are equal at all sizes, as far as their forms show.
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.name == b.name && (a.is_named() || a.size == b.size);
  }

  Op op() const;
  std::span<const Dim> operands() const;
  /// No value is larger. It is `INT64_MAX` if no bound follows from those of its names.
  int64_t most() const;
  /// What each of its values is known to be a multiple of. For the number 0 that is 0.
  int64_t divisor() const { return is_named() ? multiple_of : size; }
  /// Fails if one of its names has no value. A value stops at `INT64_MAX`.
  int64_t at(const Named<int64_t>& sizes) const;
  /// Adds the names that it is made of.
  void add_names(Named<Dim>& names) const;
};

using Shape = std::vector<Dim>;

Dim operator+(const Dim& a, const Dim& b);
/// Stops at 0.
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
/// Rounds down. Dividing by 0 gives 0, and leaves all as the remainder.
Dim operator/(const Dim& a, const Dim& b);
Dim operator%(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, int64_t b);
/// For where `b` is required to divide `a`, so that common factors cancel.
Dim exact_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// Of two sizes that are required to be equal or 1, the one that NumPy's broadcasting gives.
Dim broadcast(const Dim& a, const Dim& b);
Dim product(std::span<const Dim> dims);

/// Something that is true or false of sizes. Both sides of `&&` and `||` are always evaluated.
struct Condition {
  Condition(bool known) : holds(known ? 1 : 0) {}
  explicit Condition(Dim one_or_zero) : holds(std::move(one_or_zero)) {}

  bool always() const { return holds.is(1); }
  bool never() const { return holds.is(0); }

  Dim holds;  ///< 1 at the sizes where it is true, and 0 at the others.
};

Condition equal(const Dim& a, const Dim& b);
Condition at_most(const Dim& a, const Dim& b);
/// Whether `b` is a multiple of `a`.
Condition divides(const Dim& a, const Dim& b);
Condition operator&&(const Condition& a, const Condition& b);
Condition operator||(const Condition& a, const Condition& b);

/// Reads numbers and names that are joined by `+`, `-`, `*`, `//` and `%`, with parentheses.
Dim parse_size(std::string_view text, const std::function<Dim(std::string_view name)>& named);

/// With its bound, as in `m<=512`.
std::string to_string(const Dim& dim);
std::string to_string(const Shape& shape);

}  // namespace heddle
