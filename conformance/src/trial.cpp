#include "trial.hpp"

#include <algorithm>
#include <cmath>

#include "guarded_tensor.hpp"
#include "heddle/conformance/detail/expectation.hpp"
#include "heddle/conformance/detail/problems.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "reference.hpp"

namespace heddle::detail::inline conformance {
namespace {

/// A golden value takes the reference's bound, and its own rounding to the output's type.
Expected golden_expectation(const HostTensor& golden, const Expected& reference) {
  if (reference.bytes) return {{}, golden};
  const Scalar type = golden.type().element.scalar();
  Expected expected;
  for (const double value : golden.values()) {
    const double bound = reference.values.at(expected.values.size()).error;
    expected.values.emplace_back(
        value,
        bound == 0 ? 0 : bound + std::abs(value) * (type == f32 ? kF32Ulp : rounding_error(type)));
  }
  return expected;
}

}  // namespace

Trial::Trial(const OpEntry& op, Case definition, const Formats& formats, uint64_t seed)
    : op_(op), case_(std::move(definition)), seed_(seed) {
  Named<TensorType> types;
  for (const Case::Input& input : case_.inputs)
    types.emplace(input.name, parse_type(input.type, formats));
  call_ = op.resolve(types, case_.attributes, formats);
}

std::vector<Schedule> Trial::schedules(const Target& target) const {
  return candidate_schedules(op_, plan_for(call_, case_.sizes), target);
}

void Trial::prepare() {
  const std::scoped_lock lock(mutex_);
  if (!expected_.empty()) return;
  Named<TensorType> types;
  for (const Case::Input& input : case_.inputs) {
    const HostTensor tensor =
        make_input(input.name, call_.input(input.name), input.data, case_.sizes, seed_);
    types.emplace(input.name, tensor.type());
    inputs_.emplace(input.name, tensor);
  }
  output_types_ = op_.resolve(types, case_.attributes, call_.formats).outputs;
  std::vector<Expected> expected = expected_outputs(op_, call_, inputs_);
  if (case_.golden.size() > expected.size())
    reject("the case has {} golden outputs, and the op {}", case_.golden.size(), expected.size());
  golden_.clear();
  for (size_t i = 0; i < case_.golden.size(); ++i) {
    const HostTensor golden = case_.golden[i](output_types_[i], seed_);
    // With no reference, the kernel's own values must not set the bound.
    golden_.push_back(op_.reference ? golden_expectation(golden, expected[i]) : stand_in(golden));
  }
  doubt_ = why_unproved(op_);
  for (size_t i = 0; i < expected.size() && doubt_.empty(); ++i) {
    if (const std::string why = Expectation{output_types_[i], expected[i]}.why_inconclusive();
        !why.empty())
      doubt_ = fmt::format("the bound of '{}' is so wide that {}", op_.outputs[i], why);
  }
  expected_ = std::move(expected);
}

std::string Trial::judge(size_t output, const HostTensor& actual) const {
  const auto against = [&](const Expected& expected, std::string_view whose) {
    const Comparison result = compare(actual, expected);
    return result.passed()
               ? ""
               : fmt::format("'{}' {}", op_.outputs[output], describe_mismatch(result, whose));
  };
  const std::string wrong =
      output < golden_.size() ? against(golden_[output], "golden vector") : "";
  return wrong.empty()
             ? against(expected_[output], op_.reference ? "host reference" : "reference device")
             : wrong;
}

std::string Trial::run(const Device& device, const std::optional<Schedule>& schedule) {
  prepare();
  Named<GuardedTensor> guarded;
  Named<Tensor> inputs;
  std::vector<Tensor> outputs;
  const auto place = [&](const std::string& name, const TensorType& type) {
    return guarded.try_emplace(name, device, type, case_.strided).first->second.tensor();
  };
  for (const auto& [name, host] : inputs_) inputs.emplace(name, place(name, host.type()));
  for (size_t i = 0; i < output_types_.size(); ++i)
    outputs.push_back(place(op_.outputs[i], output_types_[i]));
  const BoundOp bound =
      CompiledOp(device, op_, call_, {.schedule = schedule}).bind(inputs, outputs);

  return run_into_poisons(
      device, bound.commands, guarded, inputs_, op_.outputs,
      [&](size_t output, const HostTensor& actual) { return judge(output, actual); });
}

}  // namespace heddle::detail::inline conformance
