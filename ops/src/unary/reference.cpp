#include <cfloat>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::unary {

using OnHost = std::function<Estimate(double x)>;

Estimate within_ulps(double value, double ulps, double more = 0) {
  return {value, std::isfinite(value) ? std::abs(value) * ulps * kF32Ulp + more : 0};
}

/// For a function whose kernel may take a subnormal number for 0.
OnHost flushing(OnHost function) {
  return [function = std::move(function)](double x) {
    Estimate y = function(x);
    if (x != 0 && std::abs(x) < FLT_MIN) y.error += std::abs(y.value - function(0).value);
    return y;
  };
}

/// A large angle is reduced to a multiple of 2⁻³² turns.
Estimate of_angle(double value, double angle) {
  return within_ulps(value, 6, std::abs(angle) < 0.75 ? FLT_MIN : 0x1p-28);
}

Estimate softplus_on_host(double x) {
  const double rest = std::log1p(std::exp(-std::abs(x)));
  return std::isinf(x)
             ? std::max(x, 0.0)
             : Estimate(x < 0 ? 0 : x) + within_ulps(rest, 12 + 2 * std::abs(x), 4 * FLT_MIN);
}

Named<OnHost> functions_on_host() {
  Named<OnHost> all = {
      {"neg", flushing([](double x) { return -x; })},
      {"abs", flushing([](double x) { return std::abs(x); })},
      {"sign", flushing([](double x) { return x > 0   ? 1
                                              : x < 0 ? -1
                                                      : x; })},
      {"floor", flushing([](double x) { return std::floor(x); })},
      {"ceil", flushing([](double x) { return std::ceil(x); })},
      {"round", [](double x) { return std::nearbyint(x); }},
      {"exp", [](double x) { return exp(Estimate(x)); }},
      {"log", [](double x) { return within_ulps(std::log(x), 4, 0x1p-21); }},
      {"sqrt", flushing([](double x) { return within_ulps(std::sqrt(x), 5); })},
      {"rsqrt", [](double x) { return within_ulps(1 / std::sqrt(x), x < FLT_MIN ? 4 : 2); }},
      {"sin", [](double x) { return of_angle(std::sin(x), x); }},
      {"cos", [](double x) { return of_angle(std::cos(x), x); }},
      {"tanh", [](double x) { return tanh(Estimate(x)); }},
      {"erf", [](double x) { return erf(Estimate(x)); }},
      {"softplus", softplus_on_host},
      {"logical_not", [](double x) { return x == 0 ? 1.0 : 0.0; }},
  };
  for (const char* name : {"sigmoid", "relu", "gelu", "gelu_tanh", "silu"})
    all[name] = [name](double x) { return activate_on_host(name, x); };
  return all;
}

std::vector<Expected> each_on_host(const HostTensor& x, const OnHost& function) {
  Expected expected;
  for (const double value : x.values()) expected.values.push_back(function(value));
  return {expected};
}

std::vector<Expected> compute_on_host(const OnHost& function, const OpCall& call,
                                      const Named<HostTensor>& inputs) {
  const Scalar type = call.input("x").element.scalar();
  if (type != i32 && type != u32) return each_on_host(inputs.at("x"), function);
  return each_on_host(inputs.at("x"), [&](double x) {
    return from_bits(type, uint32_t(int64_t(function(x).value)));
  });
}

std::vector<Expected> clamp_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Scalar type = computed_in(call.input("x").element.scalar());
  const auto limit = [&](const char* name, double absent) {
    return call.attributes.has(name) ? rounded_to(type, call.attributes.real(name)) : absent;
  };
  return each_on_host(inputs.at("x"),
                      flushing([low = limit("min", -kInfinity), high = limit("max", kInfinity)](
                                   double x) { return std::min(std::max(x, low), high); }));
}

std::vector<Expected> convert_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const Scalar to = call.outputs[0].element.scalar();
  const bool wraps = call.attributes.has("wrap") && call.attributes.flag("wrap") && to != i64 &&
                     is_integer(to) && is_integer(call.input("x").element.scalar());
  return each_on_host(inputs.at("x"), [=](double x) {
    return wraps ? from_bits(to, uint32_t(int64_t(x))) : rounded_to(to, x);
  });
}

void add_references(Entries& ops) {
  for (const auto& [name, function] : functions_on_host())
    ops["math." + name].reference =
        SampledReference{std::bind_front(compute_on_host, function), elementwise_excerpt};
  ops["math.clamp"].reference = SampledReference{clamp_on_host, elementwise_excerpt};
  ops["math.cast"].reference = SampledReference{convert_on_host, elementwise_excerpt};
}

}  // namespace heddle::ops::unary
