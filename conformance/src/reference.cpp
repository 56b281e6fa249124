// Where the right answers come from.
#include "reference.hpp"

#include <algorithm>
#include <cmath>

#include "heddle/conformance/detail/expectation.hpp"
#include "heddle/conformance/detail/results.hpp"
#include "heddle/graph/detail/size_checks.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/detail/trial_rounding.hpp"
#include "heddle/registry/terms.hpp"

namespace heddle {
namespace detail::inline conformance {
namespace {

/// A bound past this share of an output's largest value is worth the trials.
constexpr double kLoose = 1.0 / 32;
constexpr uint32_t kRandomTrials = 8;

/// A value with a loose bound, and how far the trials move it.
struct Loose {
  size_t output, index;
  double biased = 0, squares = 0;
  double carried = 0;  ///< What the reference adds to a bound by itself.

  double bound() const {
    return 2 * biased + kDeviations * std::sqrt(squares / kRandomTrials) + carried;
  }
};

std::vector<Loose> loose_values(const std::vector<Expected>& outputs) {
  std::vector<Loose> loose;
  for (size_t output = 0; output < outputs.size(); ++output) {
    const std::vector<Estimate>& values = outputs[output].values;
    const double most = kLoose * largest_magnitude(values);
    for (size_t i = 0; i < values.size() && most > 0; ++i) {
      if (std::isfinite(values[i].value) && !(values[i].error <= most))
        loose.push_back({output, i});
    }
  }
  return loose;
}

std::vector<Expected> from_reference_device(const OpEntry& op, const OpCall& call,
                                            const Named<HostTensor>& inputs) {
  const Device device = Device::open("reference");
  Named<Tensor> tensors;
  for (const auto& [name, host] : inputs) tensors.emplace(name, Tensor::upload(device, host));
  std::vector<Expected> all;
  for (const Tensor& output : CompiledOp(device, op, call)(tensors))
    all.push_back(stand_in(output.download(device)));
  return all;
}

}  // namespace

std::vector<Expected> host_reference(const OpEntry& op, const OpCall& call,
                                     const Named<HostTensor>& inputs) {
  std::vector<Expected> outputs = op.reference(call, inputs);
  if (outputs.size() != call.outputs.size())
    reject("{}: the reference gave {} outputs, not {}", op.id, outputs.size(), call.outputs.size());
  std::vector<Loose> loose = loose_values(outputs);
  for (uint32_t seed = 0; seed <= kRandomTrials && !loose.empty(); ++seed) {
    const TrialRounding rounding(seed);
    const std::vector<Expected> trial = op.reference(call, inputs);
    for (Loose& each : loose) {
      const Estimate moved = trial.at(each.output).values.at(each.index);
      const double change = std::abs(moved.value - outputs[each.output].values[each.index].value);
      (seed == 0 ? each.biased : each.squares) += seed == 0 ? change : change * change;
      each.carried = std::max(moved.error, each.carried);
    }
    // Where errors do not cancel, the worst case is as good a bound, and a certain one.
    std::erase_if(loose, [&](const Loose& each) {
      return !std::isfinite(each.bound()) ||
             2 * each.bound() >= outputs[each.output].values[each.index].error;
    });
  }
  for (const Loose& each : loose) outputs[each.output].values[each.index].error = each.bound();
  return outputs;
}

Expected stand_in(const HostTensor& values) {
  if (values.type().element.format() != nullptr) return {{}, values};
  return loosely(values.values(), values.type().element.scalar());
}

Expected loosely(std::span<const double> all, Scalar type) {
  const auto size_of_value = [type](double value) {
    return std::isfinite(value) && is_float(type) ? std::abs(value) : 0;
  };
  std::vector<double> sizes;
  std::ranges::transform(all, std::back_inserter(sizes), size_of_value);
  std::ranges::sort(sizes);
  Expected expected;
  for (const double value : all) {
    const double size = size_of_value(value);
    expected.values.emplace_back(
        value, 0x1p-11 * (size + sizes[sizes.size() / 2]) + rounding_error(type) * size);
  }
  return expected;
}

Named<int64_t> sizes_of_call(const OpEntry& op, const OpCall& call,
                             const Named<HostTensor>& inputs) {
  Named<int64_t> sizes;
  for (const auto& [name, type] : call.inputs) {
    if (!inputs.contains(name)) reject("{}: '{}' is not given", op.id, name);
    match(name, type, inputs.at(name).type(), sizes);
  }
  if (inputs.size() != call.inputs.size()) reject("{}: more is given than the call takes", op.id);
  return sizes;
}

OpCall concrete_call(const OpEntry& op, const OpCall& call, const Named<HostTensor>& inputs) {
  Named<TensorType> types;
  for (const auto& [name, host] : inputs) types.emplace(name, host.type());
  if (call.attributes.dims.empty()) return op.resolve(types, call.attributes, call.formats);
  Named<int64_t> sizes = sizes_of_call(op, call, inputs);
  return infer_again(op, call, sizes);
}

double largest_magnitude(std::span<const Estimate> values) {
  double largest = 0;
  for (const Estimate& each : values)
    largest = std::isfinite(each.value) ? std::max(largest, std::abs(each.value)) : largest;
  return largest;
}

std::string why_unproved(const OpEntry& op) {
  if (op.reference) return {};
  size_t proved = 0;
  for (const Case& each : cases_of(op)) proved = std::max(proved, each.golden.size());
  if (proved >= op.outputs.size()) return {};
  return fmt::format(
      "{} has no host reference, and no golden vector for '{}', so its kernel can only be compared "
      "with itself",
      op.id, op.outputs[proved]);
}

}  // namespace detail::inline conformance

std::vector<Expected> expected_outputs(const OpEntry& op, const OpCall& call,
                                       const Named<HostTensor>& inputs) {
  const OpCall concrete = detail::concrete_call(op, call, inputs);
  return op.reference ? detail::host_reference(op, concrete, inputs)
                      : detail::from_reference_device(op, concrete, inputs);
}

}  // namespace heddle
