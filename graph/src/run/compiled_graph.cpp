#include <algorithm>

#include "fusion/blocks.hpp"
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

/// The temporaries of a plan and the scratch of its steps, in the order of their first steps.
struct Needs {
  Needs(const Plan& plan, const std::vector<Named<uint64_t>>& scratch) {
    for (const Plan::Memory& memory : plan.memories) {
      if (memory.holds == Holds::temporary && memory.bytes > 0)
        all.push_back({memory.name, memory.bytes, memory.first, memory.last});
    }
    for (size_t step = 0; step < scratch.size(); ++step) {
      for (const auto& [name, bytes] : scratch[step]) {
        if (bytes > 0) all.push_back({of_scratch(step, name), bytes, step, step});
      }
    }
    std::ranges::stable_sort(all, {}, &Need::first);
  }

  static std::string of_scratch(size_t step, const std::string& name) {
    return fmt::format("{} {}", step, name);
  }

  std::vector<Need> all;
};

}  // namespace

struct CompiledGraph::State {
  State(const Device& on, const Registry& given, Graph rewritten)
      : device(on),
        graph(std::move(rewritten)),
        registry(ops_of(graph, given)),
        types(graph, registry),
        steps(steps_of(graph, registry)),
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

  /// Compiles the steps whose sizes are bounded. If all are, it takes the memory that they need.
  void prepare() {
    const Named<int64_t> bounds = sizes_or_bounds(graph, types, {});
    std::optional<Plan> plan;
    try {
      if (std::ranges::all_of(bounds, [](const auto& size) { return size.second < kMaxDim; }))
        plan.emplace(graph, steps, Sized(graph, registry, types, bounds), constants,
                     Named<Tensor>());
    } catch (const Error&) {
      plan.reset();  // Names need not be able to reach their bounds together.
    }
    std::vector<Named<uint64_t>> scratch(steps.size());
    std::map<OpKernels*, Named<uint64_t>> prepared;
    std::vector<size_t> launched;
    for (size_t i = 0; i < steps.size(); ++i) {
      const bool launches =
          plan ? std::ranges::binary_search(plan->launched, i)
               : !steps[i].is_const && !steps[i].op->view && !steps[i].op->joins_inputs;
      if (!launches) continue;
      launched.push_back(i);
      OpKernels* own = kernels[i].get();
      if (!prepared.contains(own)) prepared[own] = at_step(i, [&] { return own->prepare(); });
      scratch[i] = prepared[own];
    }
    compile(launched);
    if (plan) pool.serve(Needs(*plan, scratch).all);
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

  BoundGraph bind(Named<Tensor> inputs, const Named<Tensor>& outputs) {
    const Sized sized(graph, registry, types, sizes_of(inputs));
    inputs.insert(constants.begin(), constants.end());
    check_outputs(outputs, sized, inputs);
    Plan plan(graph, steps, sized, inputs, outputs);

    const std::scoped_lock lock(mutex);
    const std::vector<Named<uint64_t>> scratch = scratch_of(plan, sized);
    const std::vector<Need> needs = Needs(plan, scratch).all;
    const std::vector<Buffer> served = pool.serve(needs);
    std::unordered_map<std::string, Buffer> buffers;
    for (size_t i = 0; i < needs.size(); ++i) buffers[needs[i].name] = served[i];
    for (Plan::Memory& memory : plan.memories) {
      if (memory.holds == Holds::temporary) memory.buffer = buffers[memory.name];
      if (memory.holds == Holds::output) memory.buffer = device.allocate(memory.bytes);
    }

    compile(plan.launched);
    Commands commands;
    for (const size_t step : plan.launched) {
      Named<Buffer> own;
      for (const auto& [name, bytes] : scratch[step])
        own[name] = buffers[Needs::of_scratch(step, name)];
      at_step(step, [&] { launch(step, plan, sized, own, commands); });
    }
    BoundGraph bound{device.record(commands), commands, {}, Slots(needs).total_bytes()};
    for (const std::string& name : graph.outputs)
      bound.outputs.emplace(name, plan.tensor(name, sized.types[name].type));
    return bound;
  }

  Device device;
  Graph graph;
  Registry registry;
  Types types;
  std::vector<Step> steps;
  std::vector<std::shared_ptr<OpKernels>> kernels;  ///< For each step. Equal steps share them.
  Named<Tensor> constants;
  uint64_t constant_bytes = 0;
  std::mutex mutex;
  Pool pool;
};

CompiledGraph::CompiledGraph(const Constants& constants, const Registry& registry, Graph graph,
                             const std::vector<std::string>& passes) {
  Constants::State& store = *constants.state_;
  std::unique_lock lock(store.mutex);
  Named<int64_t> sizes;
  for (const Graph::Input& input : graph.inputs) {
    if (input.kind == Graph::Kind::constant)
      match(input.name, input.type, store.type_of(input.name), sizes);
  }
  graph = with_sizes(std::move(graph), sizes);
  PassManager(registry, store.device.target()).run(graph, passes);
  state_ = std::make_shared<State>(store.device, registry, std::move(graph));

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
                             const std::vector<std::string>& passes)
    : CompiledGraph(Constants(device), registry, std::move(graph), passes) {}

const Graph& CompiledGraph::graph() const { return state_->graph; }
uint64_t CompiledGraph::constant_bytes() const { return state_->constant_bytes; }

uint64_t CompiledGraph::temporary_bytes() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->pool.bytes();
}

BoundGraph CompiledGraph::bind(const Named<Tensor>& inputs, const Named<Tensor>& outputs) const
    try {
  return state_->bind(inputs, outputs);
} catch (const Error& error) {
  fail(error.kind(), "graph {}: {}", state_->graph.name, error.what());
}

Named<Tensor> CompiledGraph::operator()(const Named<Tensor>& inputs) const {
  BoundGraph bound = bind(inputs);
  state_->device.submit(bound.recording);
  return std::move(bound.outputs);
}

}  // namespace heddle
