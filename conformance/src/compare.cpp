#include <algorithm>
#include <cmath>
#include <cstring>

#include "heddle/conformance/detail/expectation.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/picks.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/split.hpp"
#include "reference.hpp"

namespace heddle {
namespace {

std::string place_of(const Shape& shape, int64_t index, const std::optional<Picks>& sample) {
  Shape coords(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis].size)
    coords[axis] = sample ? (*sample)[axis][index % shape[axis].size] : index % shape[axis].size;
  return to_string(coords);
}

Comparison compare_bytes(const HostTensor& actual, const HostTensor& expected) {
  if (actual.type() != expected.type())
    detail::reject("cannot compare {} with {}", to_string(actual.type()),
                   to_string(expected.type()));
  Comparison result;
  const std::vector<Plane> planes = planes_of(actual.type().element);
  for (size_t plane = 0; plane < planes.size(); ++plane) {
    const std::span<const std::byte> got = actual.planes()[plane].span();
    const std::span<const std::byte> wanted = expected.planes()[plane].span();
    if (got.empty() || std::memcmp(got.data(), wanted.data(), got.size()) == 0) continue;
    for (size_t i = 0; i < got.size(); ++i) {
      if (got[i] == wanted[i] || ++result.mismatches > 1) continue;
      result.first_mismatch =
          fmt::format("byte {} of its {}: expected 0x{:02x}, actual 0x{:02x}", i,
                      plane == 0 ? "values" : planes[plane].suffix.substr(1),
                      std::to_integer<int>(wanted[i]), std::to_integer<int>(got[i]));
    }
  }
  return result;
}

/// What a device may store for a number. Conversion never reorders numbers, so two enclose it all.
struct Allowed {
  Allowed(Scalar type, Estimate number)
      : bound(std::isfinite(number.value) ? number.error : 0),
        low(rounded_to(type, number.value - bound)),
        high(rounded_to(type, number.value + bound)),
        is_nan(std::isnan(rounded_to(type, number.value))) {}

  bool has(double value) const {
    return is_nan ? std::isnan(value) : std::isfinite(bound) && low <= value && value <= high;
  }

  double bound, low, high;
  bool is_nan;
};

/// `actual` holds the picks of a sample, if there is one.
Comparison compare_values(const HostTensor& actual, std::span<const Estimate> expected,
                          const std::optional<Picks>& sample, bool unbounded_pass) {
  const std::vector<double> values = actual.values();
  if (values.size() != expected.size())
    detail::reject("the reference gave {} values for {}", expected.size(),
                   to_string(actual.type()));
  const Scalar type = actual.type().element.scalar();
  const auto show = [type](double value) {
    return fmt::format("{:.{}g}", value, is_float(type) ? 9 : 10);
  };
  Comparison result;
  for (size_t i = 0; i < values.size(); ++i) {
    if (unbounded_pass && std::isinf(expected[i].error)) {
      ++result.indistinct;
      continue;
    }
    const double wanted = expected[i].value;
    const Allowed allowed(type, expected[i]);
    if (wanted != 0 && allowed.bound >= std::abs(wanted)) ++result.indistinct;
    if (const double error =
            std::abs(values[i] - (is_float(type) ? wanted : rounded_to(type, wanted)));
        std::isfinite(error) && error > 0) {
      result.max_error = std::max(result.max_error, error);
      result.bound_used =
          std::max(result.bound_used,
                   error / std::max({allowed.high - wanted, wanted - allowed.low, 0x1p-149}));
    }
    if (allowed.has(values[i]) || ++result.mismatches > 1) continue;
    result.first_mismatch = fmt::format(
        "index {}: expected {}{}, actual {}", place_of(actual.type().shape, int64_t(i), sample),
        show(wanted), allowed.bound == 0 ? "" : fmt::format(" ± {:.2g}", allowed.bound),
        show(values[i]));
  }
  return result;
}

/// Of the values that a spoiled output changes, how many there are and how many would fail.
template <class Spoil>
std::pair<int64_t, int64_t> noticed(Scalar type, std::span<const Estimate> values, Spoil spoil) {
  // A sum of subnormals that a device may flush is no larger.
  constexpr double kNegligible = 0x1p-100;
  int64_t changed = 0;
  int64_t failing = 0;
  for (const Estimate& right : values) {
    const double wrong = rounded_to(type, spoil(right.value));
    if (!(std::abs(wrong - rounded_to(type, right.value)) > kNegligible)) continue;
    ++changed;
    failing += std::isfinite(right.error) && !Allowed(type, right).has(wrong) ? 1 : 0;
  }
  return {changed, failing};
}

}  // namespace

Comparison compare(const HostTensor& actual, const Expected& expected) {
  return expected.bytes ? compare_bytes(actual, *expected.bytes)
                        : compare_values(actual, expected.values, {}, false);
}

Comparison detail::Expectation::compare(const HostTensor& actual) const {
  if (expected.bytes && (needs_bounds || expected.values.empty()))
    return compare_bytes(actual, *expected.bytes);
  Comparison result = compare_values(sample ? take(actual, *sample) : actual, expected.values,
                                     sample, !needs_bounds);
  for (int64_t row = 0; unchanged && result.passed() && row < type.dim(0).size; ++row) {
    if (place_in((*sample)[0], row) >= 0) continue;
    const Comparison kept =
        compare_bytes(shard(actual, 0, row, row + 1), shard(*unchanged, 0, row, row + 1));
    if (kept.passed()) continue;
    result.mismatches = kept.mismatches;
    result.first_mismatch =
        fmt::format("index {}, which should not change: {}", row, kept.first_mismatch);
  }
  return result;
}

std::string detail::Expectation::judge(const HostTensor& actual, GraphCheck& check) const {
  if (actual.type() != type)
    return fmt::format("is {} on the device, and should be {}", to_string(actual.type()),
                       to_string(type));
  const Comparison result = compare(actual);
  check.max_error = std::max(check.max_error, result.max_error);
  check.bound_used = std::max(check.bound_used, result.bound_used);
  if (sample) check.sampled.push_back(name);
  if (2 * result.indistinct > count()) check.indistinct.push_back(name);
  if (result.passed()) return {};
  if (result.mismatches == 1)
    return fmt::format("differs from the {} at {}", source, result.first_mismatch);
  return fmt::format("differs from the {} in {} places. The first is {}", source, result.mismatches,
                     result.first_mismatch);
}

GraphCheck detail::judge(std::span<const Expectation> expected, const Named<HostTensor>& results) {
  GraphCheck check;
  for (const Expectation& each : expected) {
    const std::string wrong = each.judge(results.at(each.name), check);
    if (wrong.empty()) continue;
    check.failure = fmt::format("'{}' {}", each.name, wrong);
    break;
  }
  return check;
}

std::string detail::why_inconclusive(std::span<const Expectation> expected) {
  for (const Expectation& each : expected) {
    if (std::string why = each.why_inconclusive(); !why.empty()) return why;
  }
  return {};
}

std::string detail::Expectation::why_inconclusive() const {
  const Scalar scalar = type.element.scalar();
  const auto passes = [&](auto spoil) {
    const auto [changed, failing] = noticed(scalar, expected.values, spoil);
    return changed > 0 && failing == 0;
  };
  if (passes([](double value) { return 0 * value; })) return "zeros would pass";
  if (passes([](double value) { return 1.1 * value; })) return "values 10% too large would pass";
  // A few tight bounds, as at the start of a recurrence, must not speak for all the rest.
  const double far = 42 * largest_magnitude(expected.values);
  const auto [changed, failing] =
      noticed(scalar, expected.values, [&](double value) { return value + (far > 0 ? far : 42); });
  return 2 * failing < changed ? "mostly wild values would pass" : "";
}

int64_t detail::Expectation::count() const {
  return sample ? std::ssize(expected.values) : type.count();
}

HostTensor make_input(const std::string& operand, TensorType type, const CaseData& data,
                      const Named<int64_t>& sizes, uint64_t seed) {
  for (Dim& dim : type.shape) {
    if (!dim.is_named()) continue;
    if (!sizes.contains(dim.name))
      detail::reject("'{}' has the dimension '{}', which needs a value", operand, dim.name);
    if (sizes.at(dim.name) > dim.bound)
      detail::reject("'{}' has the dimension {}, which cannot be {}", operand, to_string(dim),
                     sizes.at(dim.name));
    dim = sizes.at(dim.name);
  }
  seed ^= std::stoull(detail::digest(operand).substr(0, 16), nullptr, 16);
  return data ? data(type, seed) : HostTensor::random(type, seed);
}

}  // namespace heddle
