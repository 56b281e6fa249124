#include <algorithm>

#include "fusion/blocks.hpp"
#include "given_scratch.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "op_kernels.hpp"
#include "run/constants.hpp"
#include "run/pool.hpp"

namespace heddle {
namespace {

using namespace detail;
using Holds = Plan::Memory::Holds;

/// The graph's own ops, so that the caller's registry may go.
Registry ops_of(const Graph& graph, const Registry& registry) {
  Registry own;
  own.formats = registry.formats;
  for (const Graph::Node& node : graph.nodes) {
    if (!own.ops().contains(node.op)) own.add(registry.find(node.op));
  }
  return own;
}

/// One call's values and launches, before it has memory.
struct Call {
  Sized sized;
  Named<Tensor> tensors;  ///< The inputs and the constants.
  Plan plan;
  std::vector<Named<uint64_t>> scratch;  ///< Of each step.
  std::vector<Need> needs;
};

}  // namespace

struct CompiledGraph::State {
  State(const Device& on, const Registry& given, Graph rewritten, ScratchOwner owner)
      : device(on),
        graph(std::move(rewritten)),
        registry(ops_of(graph, given)),
        types(graph, registry),
        steps(steps_of(graph, registry)),
        scratch_owner(owner),
        pool(on) {
    Named<std::shared_ptr<OpKernels>> by_call;
    for (const Step& step : steps) {
      std::shared_ptr<OpKernels>& shared = by_call[fmt::format(
          "{} {}", static_cast<const void*>(step.op.get()), call_key(*step.op, step.call))];
      if (!shared && !step.is_const)
        shared = std::make_shared<OpKernels>(device, step.op, step.call);
      kernels.push_back(shared);
    }
  }

  /// Nothing if a name has no bound, or if the names cannot reach their bounds together.
  std::optional<Plan> plan_at_bounds(Plan::Brought brought) const try {
    const Named<int64_t> bounds = sizes_or_bounds(graph, types, {});
    if (std::ranges::any_of(bounds, [](const auto& size) { return size.second >= kMaxDim; }))
      return std::nullopt;
    return Plan(graph, steps, Sized(graph, registry, types, bounds), constants, {}, brought);
  } catch (const Error&) {
    return std::nullopt;
  }

  /// Builds each size class of these steps, and gives the most scratch that each step needs.
  std::vector<Named<uint64_t>> build(const std::vector<size_t>& launched) const {
    std::vector<Named<uint64_t>> scratch(steps.size());
    std::map<OpKernels*, Named<uint64_t>> prepared;
    for (const size_t step : launched) {
      OpKernels* own = kernels[step].get();
      if (!prepared.contains(own)) prepared[own] = at_step(step, [&] { return own->prepare(); });
      scratch[step] = prepared[own];
    }
    return scratch;
  }

  /// Compiles the steps whose sizes are bounded. If all are, it takes the memory that they need.
  void prepare() {
    const bool is_own = scratch_owner == ScratchOwner::heddle;
    const std::optional<Plan> plan =
        plan_at_bounds(is_own ? Plan::Brought::those_given : Plan::Brought::all);
    std::vector<size_t> launched = plan ? plan->launched : std::vector<size_t>();
    for (size_t i = 0; !plan && i < steps.size(); ++i) {
      if (!steps[i].is_const && !steps[i].op->view && !steps[i].op->joins_inputs)
        launched.push_back(i);
    }
    const std::vector<Named<uint64_t>> scratch = build(launched);
    compile(launched);
    if (plan && is_own) pool.serve(needs_of(*plan, scratch));
  }

  const std::optional<Slots>& slots_at_bounds() {
    if (at_bounds) return at_bounds;
    if (const std::optional<Plan> plan = plan_at_bounds(Plan::Brought::all))
      at_bounds.emplace(needs_of(*plan, build(plan->launched)));
    return at_bounds;
  }

  /// Smaller needs can pack worse, so the layout for the bounds is what keeps a call within them.
  Slots given_layout(const std::vector<Need>& needs) {
    const Slots own(needs);
    const std::optional<Slots>& most = slots_at_bounds();
    return most && most->fits(needs) && padded_sum(most->bytes) < padded_sum(own.bytes) ? *most
                                                                                        : own;
  }

  /// Side by side. After a failure they are taken one at a time, to name the step.
  void compile(const std::vector<size_t>& launched) const {
    std::vector<OpKernels*> distinct;
    for (const size_t step : launched) distinct.push_back(kernels[step].get());
    std::ranges::sort(distinct);
    distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
    try {
      OpKernels::compile_prepared(device, distinct);
    } catch (const Error&) {
      for (const size_t step : launched)
        at_step(step, [&] { OpKernels::compile_prepared(device, {kernels[step].get()}); });
    }
  }

  template <class Action>
  std::invoke_result_t<Action> at_step(size_t step, const Action& action) const try {
    return action();
  } catch (const Error& error) {
    fail(error.kind(), "at '{}': {}", steps[step].outputs.back(), error.what());
  }

  /// Checks the caller's inputs, and gives the values of their names.
  Named<int64_t> sizes_of(const Named<Tensor>& inputs) const {
    Named<int64_t> sizes;
    std::vector<std::string> names;
    for (const Graph::Input& input : graph.inputs) {
      if (input.kind != Graph::Kind::constant) names.push_back(input.name);
    }
    for (const auto& [name, tensor] : inputs) {
      if (std::ranges::count(names, name) == 0)
        reject("a call takes no input '{}'. {}", name, suggest(name, names));
      match(name, types[name].type, tensor.type(), sizes);
      if (!types[name].state.empty()) check_output(name, tensor, tensor.type(), inputs);
    }
    for (const std::string& name : names) {
      if (!inputs.contains(name)) reject("the input '{}' is not given", name);
    }
    return sizes;
  }

  void check_outputs(const Named<Tensor>& outputs, const Sized& sized, Named<Tensor> others) const {
    for (const auto& [name, tensor] : outputs) {
      if (std::ranges::count(graph.outputs, name) == 0)
        reject("there is no output '{}'. {}", name, suggest(name, graph.outputs));
      if (others.contains(name) || !types[name].state.empty())
        reject("the output '{}' is an input or a constant, so it has its memory already", name);
      check_output(name, tensor, sized.types[name].type, others);
      others.emplace(name, tensor);
    }
  }

  /// Drops the launches that would write nothing, and gives the scratch that each other needs.
  std::vector<Named<uint64_t>> scratch_of(Plan& plan, const Sized& sized) const {
    std::erase_if(plan.launched, [&](size_t step) {
      return std::ranges::all_of(steps[step].outputs, [&](const std::string& value) {
        return std::ranges::all_of(plan.values.at(value),
                                   [](const Plan::Part& part) { return part.view.count() == 0; });
      });
    });
    std::vector<Named<uint64_t>> scratch(steps.size());
    for (const size_t step : plan.launched) {
      scratch[step] = at_step(step, [&] {
        for (size_t node = steps[step].first; node < steps[step].first + steps[step].count; ++node)
          check_addressable(*sized.types.node(node).op, sized.types.node(node).call);
        const Arguments arguments = plan.describe(steps[step], sized.sizes);
        return kernels[step]->scratch_needs(arguments.values, arguments.layouts);
      });
    }
    return scratch;
  }

  void launch(size_t index, const Plan& plan, const Sized& sized, const Named<Buffer>& scratch,
              Commands& commands) const {
    const Step& step = steps[index];
    Arguments arguments{sized.sizes};
    const auto add = [&](const std::string& name, const TensorType& type,
                         const std::string& value) {
      arguments.add(name, type, plan.tensor(value, sized.types[value].type));
    };
    for (const auto& [name, value] : step.inputs) add(name, step.call.input(name), value);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const std::string& state = types[step.outputs[i]].state;
      const auto is_it = [&](const auto& input) { return types[input.second].state == state; };
      if (!state.empty() && std::ranges::count_if(step.inputs, is_it) > 1)
        reject("'{}' would be read while it is updated", state);
      add(step.op->outputs[i], step.call.outputs[i], step.outputs[i]);
    }
    kernels[index]->launch(commands, arguments, scratch);
  }

  Call plan_call(Named<Tensor> inputs, const Named<Tensor>& outputs) const {
    Sized sized(graph, registry, types, sizes_of(inputs));
    inputs.insert(constants.begin(), constants.end());
    check_outputs(outputs, sized, inputs);
    Plan plan(graph, steps, sized, inputs, outputs);
    std::vector<Named<uint64_t>> scratch = scratch_of(plan, sized);
    std::vector<Need> needs = needs_of(plan, scratch);
    return {std::move(sized), std::move(inputs), std::move(plan), std::move(scratch),
            std::move(needs)};
  }

  /// A buffer for each need.
  std::vector<Buffer> serve(const Call& call, const Named<Tensor>& outputs,
                            const std::optional<Buffer>& scratch) {
    if (!scratch && scratch_owner == ScratchOwner::heddle) return pool.serve(call.needs);
    const Buffer given = scratch.value_or(Buffer());
    const Slots layout = given_layout(call.needs);
    const std::vector<Buffer> slots = divide_scratch(given, layout.bytes);
    check_apart(given, layout.bytes, call.tensors);
    check_apart(given, layout.bytes, outputs);
    return layout.views(call.needs, slots);
  }

  BoundGraph bind(const Named<Tensor>& inputs, const Named<Tensor>& outputs,
                  const std::optional<Buffer>& given) {
    Call call = plan_call(inputs, outputs);
    const std::vector<Buffer> served = serve(call, outputs, given);
    std::unordered_map<std::string, Buffer> buffers;
    for (size_t i = 0; i < served.size(); ++i) buffers[call.needs[i].name] = served[i];
    for (Plan::Memory& memory : call.plan.memories) {
      if (memory.holds == Holds::temporary) memory.buffer = buffers[memory.name];
      if (memory.holds == Holds::output) memory.buffer = device.allocate(memory.bytes);
    }

    compile(call.plan.launched);
    BoundGraph bound{.peak_bytes = Slots(call.needs).total_bytes()};
    for (const size_t step : call.plan.launched) {
      Named<Buffer> own;
      for (const auto& [name, bytes] : call.scratch[step])
        own[name] = buffers[scratch_name(step, name)];
      at_step(step, [&] { launch(step, call.plan, call.sized, own, bound.commands); });
    }
    for (const std::string& name : graph.outputs)
      bound.outputs.emplace(name, call.plan.tensor(name, call.sized.types[name].type));
    return bound;
  }

  /// With the lock, and with the graph's name in any error.
  template <class Action>
  std::invoke_result_t<Action> locked(const Action& action) try {
    const std::scoped_lock lock(mutex);
    return action();
  } catch (const Error& error) {
    fail(error.kind(), "graph {}: {}", graph.name, error.what());
  }

  Device device;
  Graph graph;
  Registry registry;
  Types types;
  std::vector<Step> steps;
  std::vector<std::shared_ptr<OpKernels>> kernels;  ///< For each step. Equal steps share them.
  Named<Tensor> constants;
  uint64_t constant_bytes = 0;
  ScratchOwner scratch_owner;
  std::mutex mutex;
  Pool pool;
  std::optional<Slots> at_bounds;  ///< For the caller's scratch, once that has been asked about.
};

CompiledGraph::CompiledGraph(const Constants& constants, const Registry& registry, Graph graph,
                             const GraphOptions& options) {
  Constants::State& store = *constants.state_;
  std::unique_lock lock(store.mutex);
  Named<int64_t> sizes;
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind == Graph::Kind::constant)
      match(input.name, input.type, store.type_of(input.name), sizes);
  }
  graph = with_sizes(std::move(graph), registry, sizes);
  PassManager(registry, store.device.target()).run(graph, options.passes);
  state_ = std::make_shared<State>(store.device, registry, std::move(graph), options.scratch);

  Named<uint64_t> memory;
  for (const auto& [value, held] : store.resolve(state_->graph, state_->steps)) {
    state_->constants.emplace(value, held.tensor);
    memory.insert(held.memory.begin(), held.memory.end());
  }
  lock.unlock();
  for (const auto& [owner, bytes] : memory) state_->constant_bytes += bytes;
  state_->prepare();
}

CompiledGraph::CompiledGraph(const Device& device, const Registry& registry, Graph graph,
                             const GraphOptions& options)
    : CompiledGraph(Constants(device), registry, std::move(graph), options) {}

const Graph& CompiledGraph::graph() const { return state_->graph; }
uint64_t CompiledGraph::constant_bytes() const { return state_->constant_bytes; }

uint64_t CompiledGraph::temporary_bytes() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->pool.bytes();
}

uint64_t CompiledGraph::scratch_bytes(const Named<Tensor>& inputs,
                                      const Named<Tensor>& outputs) const {
  return state_->locked([&] {
    return padded_sum(state_->given_layout(state_->plan_call(inputs, outputs).needs).bytes);
  });
}

std::optional<uint64_t> CompiledGraph::max_scratch_bytes() const {
  return state_->locked([&] {
    const std::optional<Slots>& slots = state_->slots_at_bounds();
    return slots ? std::optional(padded_sum(slots->bytes)) : std::nullopt;
  });
}

BoundGraph CompiledGraph::bind(const Named<Tensor>& inputs, const Named<Tensor>& outputs,
                               const std::optional<Buffer>& scratch) const {
  return state_->locked([&] { return state_->bind(inputs, outputs, scratch); });
}

Named<Tensor> CompiledGraph::operator()(const Named<Tensor>& inputs) const {
  BoundGraph bound = bind(inputs);
  state_->device.submit(bound.commands);
  return std::move(bound.outputs);
}

}  // namespace heddle
