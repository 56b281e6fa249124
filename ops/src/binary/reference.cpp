#include <algorithm>
#include <cfloat>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::binary {

/// An operand's value at each place of the output. An integer among floats is first made one.
std::vector<double> broadcast_on_host(const OpCall& call, const HostTensor& operand) {
  const bool has_floats =
      is_float(call.input("a").element.scalar()) || is_float(call.input("b").element.scalar());
  const std::vector<double> values = operand.values();
  std::vector<double> all(call.outputs[0].count());
  for (size_t i = 0; i < all.size(); ++i) {
    all[i] = values[broadcast_index(operand.type().shape, call.outputs[0].shape, int64_t(i))];
    if (has_floats) all[i] = float(all[i]);
  }
  return all;
}

struct HostBinary {
  std::string name;
  Estimate (*on_floats)(Estimate a, Estimate b);  ///< Null for an op on bits.
  int64_t (*on_integers)(int64_t a, int64_t b);
};

std::vector<Expected> reference(const HostBinary& op, const OpCall& call,
                                const Named<HostTensor>& inputs) {
  const Scalar type =
      computed_in_or_i64(call.input("a").element.scalar(), call.input("b").element.scalar());
  const std::vector<double> a = broadcast_on_host(call, inputs.at("a"));
  const std::vector<double> b = broadcast_on_host(call, inputs.at("b"));
  const bool is_sum = op.name == "add" || op.name == "sub";
  const double a_error = is_sum ? term_error(call.input("a").element, a) : 0;
  const double b_error = is_sum ? term_error(call.input("b").element, b) : 0;
  const Scalar output = call.outputs[0].element.scalar();
  const bool keeps_low_bits = op.on_floats == nullptr && is_integer(output) && output != i64;
  Expected expected;
  for (size_t i = 0; i < a.size(); ++i) {
    if (type == f32) {
      expected.values.push_back(op.on_floats({a[i], a_error}, {b[i], b_error}));
      continue;
    }
    const int64_t whole = op.on_integers(int64_t(a[i]), int64_t(b[i]));
    const int64_t wrapped = type == i64 ? whole : int64_t(from_bits(type, uint32_t(whole)));
    expected.values.emplace_back(keeps_low_bits ? from_bits(output, uint32_t(wrapped))
                                                : double(wrapped));
  }
  return {expected};
}

std::vector<Expected> choose_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> cond = broadcast_on_host(call, inputs.at("cond"));
  const std::vector<double> a = broadcast_on_host(call, inputs.at("a"));
  const std::vector<double> b = broadcast_on_host(call, inputs.at("b"));
  Expected expected;
  for (size_t i = 0; i < cond.size(); ++i) expected.values.emplace_back(cond[i] != 0 ? a[i] : b[i]);
  return {expected};
}

bool is_subnormal(double value) { return value != 0 && std::abs(value) < FLT_MIN; }

Estimate power_on_host(Estimate a, Estimate b) {
  const double value = std::pow(a.value, b.value);
  if (b.value == 0 || !std::isfinite(value) || !std::isfinite(b.value) || !std::isnormal(a.value))
    return value;
  if (is_subnormal(a.value) && std::abs(b.value) >= 1)
    return {value, b.value > 0 ? FLT_MIN : kInfinity};
  // Either a product of so many factors, or 2 to the power of a product by a logarithm.
  const double ulps =
      3 + 4 * std::abs(b.value) + 6 * std::abs(b.value * std::log2(std::abs(a.value)));
  return {value, std::abs(value) * std::expm1(std::min(ulps * kF32Ulp, 1.0)) + FLT_MIN};
}

int64_t integer_power_on_host(int64_t a, int64_t b) {
  if (b < 0) return std::abs(a) != 1 ? 0 : b % 2 == 0 ? 1 : a;
  if (b == 0) return 1;
  const auto half = uint64_t(integer_power_on_host(a, b / 2));
  return int64_t(half * half * uint64_t(b % 2 == 0 ? 1 : a));
}

Estimate angle_on_host(Estimate y, Estimate x) {
  const double angle = std::atan2(y.value, x.value);
  return {angle, std::isnan(angle) ? 0 : 16 * kF32Ulp * std::abs(angle) + 4 * FLT_MIN};
}

using Predicate = std::function<bool(double, double)>;

std::vector<Expected> decide_on_host(const Predicate& holds, const OpCall& call,
                                     const Named<HostTensor>& inputs) {
  const std::vector<double> a = broadcast_on_host(call, inputs.at("a"));
  const std::vector<double> b = broadcast_on_host(call, inputs.at("b"));
  const auto flushed = [](double value) { return is_subnormal(value) ? 0 : value; };
  Expected expected;
  for (size_t i = 0; i < a.size(); ++i) {
    const bool result = holds(a[i], b[i]);
    expected.values.emplace_back(result, result != holds(flushed(a[i]), flushed(b[i])));
  }
  return {expected};
}

void add_references(Entries& ops) {
  const auto add = [](auto a, auto b) { return a + b; };
  const auto subtract = [](auto a, auto b) { return a - b; };
  const auto multiply = [](auto a, auto b) { return a * b; };
  const auto divide = [](auto a, auto b) { return a / b; };
  const std::vector<HostBinary> table = {
      {"add", add, add},
      {"sub", subtract, subtract},
      {"mul", multiply, [](int64_t a, int64_t b) { return int64_t(uint64_t(a) * uint64_t(b)); }},
      {"div", divide, [](int64_t a, int64_t b) { return b == 0 ? -1 : a / b; }},
      {"fmod",
       [](Estimate a, Estimate b) { return Estimate(std::fmod(a.value, b.value), FLT_MIN); },
       [](int64_t a, int64_t b) { return b == 0 ? 0 : a % b; }},
      {"min",
       [](Estimate a, Estimate b) { return std::isnan(b.value) || b.value < a.value ? b : a; },
       [](int64_t a, int64_t b) { return std::min(a, b); }},
      {"max",
       [](Estimate a, Estimate b) { return std::isnan(b.value) || b.value > a.value ? b : a; },
       [](int64_t a, int64_t b) { return std::max(a, b); }},
      {"pow", power_on_host, integer_power_on_host},
      {"atan2", angle_on_host, nullptr},
      {"bitwise_and", nullptr, [](int64_t a, int64_t b) { return a & b; }},
      {"bitwise_or", nullptr, [](int64_t a, int64_t b) { return a | b; }},
      {"bitwise_xor", nullptr, [](int64_t a, int64_t b) { return a ^ b; }},
      {"shift_left", nullptr, [](int64_t a, int64_t b) { return uint64_t(b) < 64 ? a << b : 0; }},
      {"shift_right", nullptr,
       [](int64_t a, int64_t b) { return a >> (uint64_t(b) < 64 ? b : 63); }},
  };
  const Named<Predicate> predicates = {{"equal", std::equal_to()},
                                       {"not_equal", std::not_equal_to()},
                                       {"less", std::less()},
                                       {"less_equal", std::less_equal()},
                                       {"greater", std::greater()},
                                       {"greater_equal", std::greater_equal()},
                                       {"logical_and", std::logical_and()},
                                       {"logical_or", std::logical_or()}};
  for (const auto& [name, holds] : predicates)
    ops["math." + name].reference =
        SampledReference{std::bind_front(decide_on_host, holds), elementwise_excerpt};
  for (const HostBinary& op : table) {
    ops["math." + op.name].reference =
        SampledReference{std::bind_front(reference, op), elementwise_excerpt};
  }
  ops["math.where"].reference = SampledReference{choose_on_host, elementwise_excerpt};
}

}  // namespace heddle::ops::binary
