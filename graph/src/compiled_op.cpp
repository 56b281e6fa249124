#include "heddle/graph/compiled_op.hpp"

#include <algorithm>
#include <mutex>

#include "given_scratch.hpp"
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

std::vector<uint64_t> sizes_of(const Named<uint64_t>& needs) {
  std::vector<uint64_t> sizes;
  for (const auto& [name, bytes] : needs) sizes.push_back(bytes);
  return sizes;
}

/// What inference has said of inputs that were met before.
class Inferences {
 public:
  /// Checks the inputs as inference would have, had it known the names' values.
  std::vector<TensorType> outputs(const OpEntry& op, const OpCall& call,
                                  const Named<Tensor>& inputs) {
    std::vector<int64_t> sizes;
    for (const auto& [name, tensor] : inputs) {
      for (const Dim& dim : tensor.type().shape) sizes.push_back(dim.size);
    }
    const auto same = [](const auto& known, const auto& given) {
      return known.first == given.first && known.second == given.second.type();
    };
    const auto known = known_.find(sizes);
    if (known != known_.end() && std::ranges::equal(known->second.inputs, inputs, same))
      return known->second.outputs;

    Named<TensorType> types;
    for (const auto& [name, tensor] : inputs) types.emplace(name, tensor.type());
    const OpCall concrete = op.resolve(types, call.attributes, call.formats);
    check_addressable(op, concrete);
    if (known_.size() == kMostKept) known_.clear();
    known_[sizes] = {std::move(types), concrete.outputs};
    return concrete.outputs;
  }

 private:
  struct Inferred {
    Named<TensorType> inputs;
    std::vector<TensorType> outputs;
  };
  static constexpr size_t kMostKept = 256;

  std::map<std::vector<int64_t>, Inferred> known_;  ///< By all of the inputs' sizes.
};

}  // namespace

struct CompiledOp::State {
  State(Device on, const OpEntry& entry, const OpCall& declared, const OpOptions& options)
      : device(std::move(on)),
        kernels(device, std::make_shared<const OpEntry>(entry), declared, options.schedule),
        scratch_owner(options.scratch) {}

  template <class Action>
  std::invoke_result_t<Action> naming_op(const Action& action) const try {
    return action();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", op.id, error.what());
  }

  /// Checks the tensors. An output that is not given is taken to be contiguous.
  Arguments gather(const Named<Tensor>& inputs, const std::vector<TensorType>& types,
                   const std::vector<Tensor>& outputs) const {
    Arguments arguments;
    for (const auto& input : call.inputs) {
      if (!inputs.contains(input.first))
        reject("it was compiled with '{}', which is not given", input.first);
    }
    for (const auto& [name, tensor] : inputs) {
      if (!call.has(name)) reject("it was compiled without '{}'", name);
      arguments.add(name, call.input(name), tensor);
    }
    if (!outputs.empty() && outputs.size() != types.size())
      reject("it has {} outputs, not {}", types.size(), outputs.size());
    for (size_t i = 0; i < types.size(); ++i) {
      const std::string& name = op.outputs[i];
      if (outputs.empty() && !inputs.contains(name)) {
        match(name, call.outputs[i], types[i], arguments.values);
        continue;
      }
      const Tensor& output = inputs.contains(name) ? inputs.at(name) : outputs[i];
      check_output(name, output, types[i], inputs);
      arguments.add(name, call.outputs[i], output);
    }
    return arguments;
  }

  /// Allocates them if none are given, and puts in those that are updated in place.
  void complete(std::vector<Tensor>& outputs, const std::vector<TensorType>& types,
                const Named<Tensor>& inputs, Arguments& arguments) const {
    for (size_t i = 0; i < types.size(); ++i) {
      const std::string& name = op.outputs[i];
      if (i == outputs.size()) {
        outputs.push_back(inputs.contains(name) ? inputs.at(name)
                                                : Tensor::allocate(device, types[i]));
        arguments.add(name, call.outputs[i], outputs[i]);
      } else if (inputs.contains(name)) {
        outputs[i] = inputs.at(name);
      }
    }
  }

  /// Grows the op's own buffers to these sizes.
  const Named<Buffer>& own_scratch(const Named<uint64_t>& needs) {
    for (const auto& [name, bytes] : needs) {
      if (scratch[name].size() < bytes) scratch[name] = device.allocate(bytes);
    }
    return scratch;
  }

  Named<Buffer> given_scratch(const Buffer& given, const Named<uint64_t>& needs,
                              const Named<Tensor>& inputs,
                              const std::vector<Tensor>& outputs) const {
    const std::vector<uint64_t> parts = sizes_of(needs);
    const std::vector<Buffer> views = divide_scratch(given, parts);
    check_apart(given, parts, inputs);
    for (size_t i = 0; i < outputs.size(); ++i)
      check_apart(given, parts, {{op.outputs[i], outputs[i]}});
    Named<Buffer> named;
    auto view = views.begin();
    for (const auto& need : needs) named.emplace(need.first, *view++);
    return named;
  }

  Device device;
  OpKernels kernels;
  const OpEntry& op = kernels.op();
  const OpCall& call = kernels.call();
  const ScratchOwner scratch_owner;
  std::mutex mutex;
  Inferences inferences;
  Named<Buffer> scratch;
};

CompiledOp::CompiledOp(const Device& device, const OpEntry& op, const OpCall& call,
                       const OpOptions& options)
    : state_(std::make_shared<State>(device, op, call, options)) {
  if (op.joins_inputs) return;
  const Named<uint64_t> scratch = state_->kernels.prepare();
  OpKernels::compile_prepared(device, {&state_->kernels});
  if (options.scratch == ScratchOwner::heddle) state_->own_scratch(scratch);
}

const OpCall& CompiledOp::call() const { return state_->call; }

uint64_t CompiledOp::scratch_bytes(const Named<Tensor>& inputs,
                                   const std::vector<Tensor>& outputs) const {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  const std::vector<TensorType> types = state.inferences.outputs(state.op, state.call, inputs);
  const Arguments arguments = state.naming_op([&] { return state.gather(inputs, types, outputs); });
  const auto holds_nothing = [](const TensorType& type) {
    return std::ranges::all_of(contiguous_planes(type),
                               [](const View& view) { return view.count() == 0; });
  };
  if ((state.op.joins_inputs && outputs.empty()) || std::ranges::all_of(types, holds_nothing))
    return 0;
  return padded_sum(sizes_of(state.kernels.scratch_needs(arguments.values, arguments.layouts)));
}

std::optional<uint64_t> CompiledOp::max_scratch_bytes() const {
  const std::scoped_lock lock(state_->mutex);
  if (!state_->kernels.is_bounded()) return std::nullopt;
  return padded_sum(sizes_of(state_->kernels.prepare()));
}

BoundOp CompiledOp::bind(const Named<Tensor>& inputs, std::vector<Tensor> outputs,
                         const std::optional<Buffer>& scratch) const {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  const std::vector<TensorType> types = state.inferences.outputs(state.op, state.call, inputs);
  Arguments arguments = state.naming_op([&] { return state.gather(inputs, types, outputs); });
  if (state.op.joins_inputs && outputs.empty())
    return {{}, {state.naming_op([&] { return joined(state.op, types[0], inputs); })}};
  state.naming_op([&] { state.complete(outputs, types, inputs, arguments); });
  if (std::ranges::all_of(outputs, is_empty))
    return {{}, std::move(outputs), state.kernels.schedule(arguments)};

  const Named<uint64_t> needs = state.kernels.scratch_needs(arguments.values, arguments.layouts);
  BoundOp bound{{}, std::move(outputs), state.kernels.schedule(arguments)};
  for (const auto& [name, bytes] : needs) bound.peak_bytes += bytes;
  const auto given = [&] {
    return state.given_scratch(scratch.value_or(Buffer()), needs, inputs, bound.outputs);
  };
  const bool is_given = scratch || state.scratch_owner == ScratchOwner::caller;
  state.kernels.launch(bound.commands, arguments,
                       is_given ? state.naming_op(given) : state.own_scratch(needs));
  return bound;
}

std::vector<Tensor> CompiledOp::operator()(const Named<Tensor>& inputs) const {
  BoundOp bound = bind(inputs);
  state_->device.submit(bound.commands);
  return std::move(bound.outputs);
}

}  // namespace heddle
