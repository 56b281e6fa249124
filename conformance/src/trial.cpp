#include "trial.hpp"

#include <algorithm>
#include <cmath>

#include "heddle/conformance/detail/poison.hpp"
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

OpCall call_of(const OpEntry& op, const Case& definition, const Formats& formats) {
  Named<TensorType> types;
  for (const Case::Input& input : definition.inputs)
    types.emplace(input.name, parse_type(input.type, formats));
  return op.resolve(types, definition.attributes, formats);
}

Named<HostTensor> inputs_of(const OpCall& call, const Case& definition, uint64_t seed) {
  Named<HostTensor> inputs;
  for (const auto& [name, type, data] : definition.inputs)
    inputs.emplace(name, make_input(name, call.input(name), data, definition.sizes, seed));
  return inputs;
}

GuardedCall::GuardedCall(const CompiledOp& compiled, const Device& device, const OpEntry& op,
                         const Named<HostTensor>& inputs, bool strided) {
  for (const auto& [name, host] : inputs)
    tensors.emplace(name, guarded_tensor(device, host.type(), strided));
  const Named<Tensor> given = tensors;
  std::vector<Tensor> outputs;
  for (const TensorType& type : concrete_call(op, compiled.call(), inputs).outputs) {
    const std::string name = op.outputs_for(compiled.call().attributes)[outputs.size()];
    if (!tensors.contains(name)) tensors.emplace(name, guarded_tensor(device, type, strided));
    outputs.push_back(tensors.at(name));
  }
  bound = compiled.bind(given, outputs);
}

std::vector<Schedule> Trial::schedules(const Target& target) const {
  return candidate_schedules(op_, plan_for(call_, case_.sizes), target);
}

void Trial::prepare() {
  const std::scoped_lock lock(mutex_);
  if (!expected_.empty()) return;
  inputs_ = inputs_of(call_, case_, seed_);
  const std::vector<TensorType> types = concrete_call(op_, call_, inputs_).outputs;
  const std::vector<Expected> outputs = expected_outputs(op_, call_, inputs_);
  if (case_.golden.size() > outputs.size())
    reject("the case has {} golden outputs, and the op {}", case_.golden.size(), outputs.size());

  const std::vector<std::string> names = op_.outputs_for(call_.attributes);
  std::vector<Expectation> expected;
  const auto expect = [&](size_t i, const Expected& values, std::string_view source) {
    expected.push_back({names[i], types[i], values, {}, {}, source, true});
  };
  for (size_t i = 0; i < case_.golden.size(); ++i) {
    const HostTensor golden = case_.golden[i](types[i], seed_);
    // With no reference, the kernel's own values must not set the bound.
    expect(i, op_.reference ? golden_expectation(golden, outputs[i]) : stand_in(golden),
           "golden vector");
  }
  inconclusive_ = why_unproved(op_);
  for (size_t i = 0; i < outputs.size(); ++i) {
    expect(i, outputs[i], op_.reference ? "host reference" : "reference device");
    if (const std::string why = expected.back().why_inconclusive();
        inconclusive_.empty() && !why.empty())
      inconclusive_ = fmt::format("the bound of '{}' is so wide that {}", names[i], why);
  }
  expected_ = std::move(expected);
}

GraphCheck Trial::run(const Device& device, const std::optional<Schedule>& schedule) {
  prepare();
  const GuardedCall call(CompiledOp(device, op_, call_, {.schedule = schedule}), device, op_,
                         inputs_, case_.strided);
  const auto submit = [&] { device.submit(call.bound.commands).wait(); };
  GraphCheck check = run_into_poisons(device, submit, call.tensors, inputs_, expected_);
  check.inconclusive = inconclusive_;
  return check;
}

}  // namespace heddle::detail::inline conformance
