#include "heddle/graph/compiled_op.hpp"

#include "heddle/ir/detail/fail.hpp"
#include "run/binder.hpp"

namespace heddle {
namespace {

/// The op as a graph of one step.
detail::StepGraph steps_of_op(const OpEntry& entry, OpCall call) {
  const auto op = std::make_shared<OpEntry>(entry);
  op->view = {};  // Its output has memory of its own.
  std::vector<TensorType*> types;
  for (auto& [name, type] : call.inputs) types.push_back(&type);
  detail::name_unknown_sizes(types);
  // The constraints must be this op's own, whichever op resolved the call.
  if (!detail::named_dims(call).empty())
    call = op->resolve(call.inputs, call.attributes, call.formats);
  detail::StepGraph graph = detail::StepGraph::of(op, call);
  graph.checks.add(op, call);
  return graph;
}

}  // namespace

struct CompiledOp::State {
  /// Those that are not updated in place.
  Named<Tensor> by_name(const std::vector<Tensor>& given) const {
    if (!given.empty() && given.size() != outputs.size())
      detail::reject("{}: it has {} outputs, not {}", id, outputs.size(), given.size());
    Named<Tensor> named;
    for (size_t i = 0; i < given.size(); ++i) {
      if (!call.has(outputs[i])) named.emplace(outputs[i], given[i]);
    }
    return named;
  }

  std::string id;
  std::vector<std::string> outputs;
  OpCall call;
  detail::Binder binder;
};

CompiledOp::CompiledOp(const Device& device, const OpEntry& op, const OpCall& call,
                       const OpOptions& options)
    : state_(new State{op.id,
                       op.outputs_for(call.attributes),
                       call,
                       {device,
                        steps_of_op(op, call),
                        {.scratch = options.scratch, .schedule = options.schedule}}}) {
  state_->binder.prepare();
}

const OpCall& CompiledOp::call() const { return state_->call; }

uint64_t CompiledOp::scratch_bytes(const Named<Tensor>& inputs,
                                   const std::vector<Tensor>& outputs) const {
  return state_->binder.scratch_bytes(inputs, state_->by_name(outputs));
}

std::optional<uint64_t> CompiledOp::max_scratch_bytes() const {
  return state_->binder.max_scratch_bytes();
}

BoundOp CompiledOp::bind(const Named<Tensor>& inputs, std::vector<Tensor> outputs,
                         const std::optional<Buffer>& scratch) const {
  auto [bound, schedule] = state_->binder.bind(inputs, state_->by_name(outputs), scratch);
  outputs.clear();
  for (const std::string& name : state_->outputs) outputs.push_back(bound.outputs.at(name));
  return {std::move(bound.commands), std::move(outputs), std::move(schedule), bound.peak_bytes};
}

std::vector<Tensor> CompiledOp::operator()(const Named<Tensor>& inputs) const {
  BoundOp bound = bind(inputs);
  state_->binder.device().submit(bound.commands);
  return std::move(bound.outputs);
}

}  // namespace heddle
