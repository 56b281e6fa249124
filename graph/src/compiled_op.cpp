#include "heddle/graph/compiled_op.hpp"

#include <algorithm>
#include <mutex>

#include "heddle/ir/detail/fail.hpp"
#include "op_kernels.hpp"

namespace heddle {
namespace {

using namespace detail;

Tensor joined(const OpEntry& op, const TensorType& type, const Named<Tensor>& inputs) {
  std::vector<Tensor> parts;
  for (const OperandSpec& input : op.inputs) {
    if (inputs.contains(input.name)) parts.push_back(inputs.at(input.name));
  }
  return Tensor::assemble(type, parts);
}

}  // namespace

struct CompiledOp::State {
  State(Device on, const OpEntry& entry, const OpCall& declared,
        const std::optional<Schedule>& wanted)
      : device(std::move(on)),
        kernels(device, std::make_shared<const OpEntry>(entry), declared, wanted) {}

  /// Grows the scratch buffers to these sizes, and gives their sum.
  uint64_t reserve_scratch(const Named<uint64_t>& needs) {
    uint64_t total = 0;
    for (const auto& [name, bytes] : needs) {
      if (!scratch.contains(name) || scratch[name].size() < bytes)
        scratch[name] = device.allocate(bytes);
      total += bytes;
    }
    return total;
  }

  /// Checks the inputs as inference would have, had it known the names' values.
  std::vector<TensorType> output_types(const Named<Tensor>& inputs) const {
    Named<TensorType> types;
    for (const auto& [name, tensor] : inputs) types.emplace(name, tensor.type());
    const OpCall concrete = op.resolve(types, call.attributes, call.formats);
    check_addressable(op, concrete);
    return concrete.outputs;
  }

  /// Also allocates the outputs, if none are given.
  Arguments gather(const Named<Tensor>& inputs, const std::vector<TensorType>& types,
                   std::vector<Tensor>& outputs) const try {
    Arguments arguments;
    for (const auto& input : call.inputs) {
      if (!inputs.contains(input.first))
        reject("it was compiled with '{}', which is not given", input.first);
    }
    for (const auto& [name, tensor] : inputs) {
      if (!call.has(name)) reject("it was compiled without '{}'", name);
      arguments.add(name, call.input(name), tensor);
    }
    if (op.joins_inputs && outputs.empty()) {
      outputs.push_back(joined(op, types[0], inputs));
      return arguments;
    }
    if (!outputs.empty() && outputs.size() != types.size())
      reject("it has {} outputs, not {}", types.size(), outputs.size());
    for (size_t i = 0; i < types.size(); ++i) {
      const std::string& name = op.outputs[i];
      const bool in_place = inputs.contains(name);
      if (i == outputs.size())
        outputs.push_back(in_place ? inputs.at(name) : Tensor::allocate(device, types[i]));
      if (in_place) outputs[i] = inputs.at(name);
      check_output(name, outputs[i], types[i], inputs);
      arguments.add(name, call.outputs[i], outputs[i]);
    }
    return arguments;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", op.id, error.what());
  }

  Device device;
  OpKernels kernels;
  const OpEntry& op = kernels.op();
  const OpCall& call = kernels.call();
  std::mutex mutex;
  Named<Buffer> scratch;
};

CompiledOp::CompiledOp(const Device& device, const OpEntry& op, const OpCall& call,
                       const std::optional<Schedule>& schedule)
    : state_(std::make_shared<State>(device, op, call, schedule)) {
  if (op.joins_inputs) return;
  const Named<uint64_t> scratch = state_->kernels.prepare();
  OpKernels::compile_prepared(device, {&state_->kernels});
  state_->reserve_scratch(scratch);
}

const OpCall& CompiledOp::call() const { return state_->call; }

BoundOp CompiledOp::bind(const Named<Tensor>& inputs, std::vector<Tensor> outputs) const {
  State& state = *state_;
  const bool joins = state.op.joins_inputs && outputs.empty();
  const Arguments arguments = state.gather(inputs, state.output_types(inputs), outputs);
  if (joins) return {{}, std::move(outputs)};
  const std::scoped_lock lock(state.mutex);
  if (std::ranges::all_of(outputs, is_empty))
    return {{}, std::move(outputs), state.kernels.schedule(arguments)};
  const Named<uint64_t> needs = state.kernels.scratch_needs(arguments.values, arguments.layouts);
  BoundOp bound{{}, std::move(outputs), state.kernels.schedule(arguments)};
  bound.scratch_bytes = state.reserve_scratch(needs);
  state.kernels.launch(bound.commands, arguments, state.scratch);
  return bound;
}

std::vector<Tensor> CompiledOp::operator()(const Named<Tensor>& inputs) const {
  BoundOp bound = bind(inputs);
  state_->device.submit(bound.commands);
  return std::move(bound.outputs);
}

}  // namespace heddle
