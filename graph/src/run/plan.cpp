#include "run/plan.hpp"

#include <algorithm>

#include "fusion/blocks.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "op_kernels.hpp"

namespace heddle::detail::inline graph {
namespace {

using Holds = Plan::Memory::Holds;

TensorType with_sizes(TensorType type, const Named<int64_t>& sizes) {
  for (Dim& dim : type.shape) {
    const auto size = sizes.find(dim.name);
    if (size == sizes.end()) continue;
    if (size->second > dim.bound)
      reject("the dimension {} cannot be {}", to_string(dim), size->second);
    dim = size->second;
  }
  return type;
}

class Planner {
 public:
  Planner(Plan& plan, const Graph& graph, const Sized& sized, const Named<Tensor>& outputs,
          Plan::Brought brought)
      : plan_(plan),
        types_(sized.types),
        given_(outputs),
        outputs_(graph.outputs.begin(), graph.outputs.end()),
        brought_(brought) {}

  void add_given(const std::string& value, Holds holds, const Named<Tensor>& tensors) {
    const auto tensor = tensors.find(value);
    const std::vector<View> contiguous = contiguous_planes(types_[value].type);
    for (size_t i = 0; i < contiguous.size(); ++i) {
      const Tensor::PlaneView plane = tensor == tensors.end() ? Tensor::PlaneView{{}, contiguous[i]}
                                                              : tensor->second.planes()[i];
      plan_.values[value].push_back({plan_.memories.size(), plane.view});
      plan_.memories.push_back({holds, plane.buffer});
    }
  }

  void note_updates(const Step& step, size_t index) {
    for (const std::string& output : step.outputs) {
      const std::string& state = types_[output].state;
      if (state.empty()) continue;
      for (const Plan::Part& part : plan_.values[output] = plan_.values.at(state))
        plan_.memories[part.memory].last_update = index;
    }
  }

  void add(const Step& step, size_t index) {
    std::vector<Plan::Part> parts;
    for (const std::string& input : ordered_inputs(step)) {
      for (const Plan::Part& part : plan_.values.at(input)) parts.push_back(part);
    }
    if (add_view(step, index, parts)) return;
    for (const Plan::Part& part : parts) plan_.memories[part.memory].last = index;
    plan_.launched.push_back(index);
    for (const std::string& output : step.outputs) {
      if (is_brought(output)) {
        add_given(output, Holds::given, given_);
      } else if (types_[output].state.empty()) {
        add_made(output, index);
      }
    }
  }

 private:
  bool is_brought(const std::string& value) const {
    if (brought_ == Plan::Brought::those_given) return given_.contains(value);
    return outputs_.contains(value) && types_[value].state.empty();
  }

  void add_made(const std::string& value, size_t step) {
    std::vector<Plan::Part>& parts = plan_.values[value];
    for (const View& view : contiguous_planes(types_[value].type)) {
      plan_.memories.push_back(
          {.holds = outputs_.contains(value) ? Holds::output : Holds::temporary,
           .bytes = uint64_t(view.count()) * size_of(view.type),
           .first = step,
           .last = step,
           .name = fmt::format("{} {}", value, parts.size())});
      parts.push_back({plan_.memories.size() - 1, view});
    }
  }

  bool add_view(const Step& step, size_t index, std::vector<Plan::Part> parts) {
    const std::string& value = step.outputs[0];
    std::vector<View> operands;
    for (const Plan::Part& part : parts) operands.push_back(part.view);
    const std::optional<std::vector<View>> views =
        views_of(step, types_.node(step.first).call, operands);
    if (!views || is_brought(value)) return false;
    const bool is_output = outputs_.contains(value);
    for (size_t i = 0; i < parts.size(); ++i) {
      const Plan::Memory& memory = plan_.memories[parts[i].memory];
      const View& view = parts[i].view = (*views)[i];
      // A view must not change under its users, nor keep much more alive than it shows.
      if (memory.holds == Holds::state && (is_output || memory.last_update > index)) return false;
      if (is_output &&
          (!view.is_contiguous() || (memory.holds == Holds::temporary &&
                                     uint64_t(view.count()) * size_of(view.type) != memory.bytes)))
        return false;
    }
    for (const Plan::Part& part : parts) {
      Holds& holds = plan_.memories[part.memory].holds;
      if (is_output && holds == Holds::temporary) holds = Holds::output;
    }
    plan_.values[value] = std::move(parts);
    return true;
  }

  Plan& plan_;
  const Types& types_;
  const Named<Tensor>& given_;
  std::set<std::string> outputs_;
  Plan::Brought brought_;
};

}  // namespace

Sized::Sized(const Graph& graph, const Registry& registry, const Types& named, Named<int64_t> given)
    : types(registry), sizes(std::move(given)) {
  for (const Graph::Input& input : graph.inputs) {
    const TensorType type = with_sizes(named[input.name].type, sizes);
    for (const Dim& dim : type.shape) {
      if (dim.is_named())
        reject("'{}' has the dimension '{}', which needs a value", input.name, dim.name);
    }
    types.add(Graph::Input{input.name, type, input.kind});
  }
  for (Graph::Node node : graph.nodes) {
    node.attributes = registry.find(node.op).with_sizes(node.attributes, sizes);
    types.add(node);
    for (const std::string& result : node.results)
      match(result, named[result].type, types[result].type, sizes);
  }
}

Plan::Plan(const Graph& graph, const std::vector<Step>& steps, const Sized& sized,
           const Named<Tensor>& inputs, const Named<Tensor>& outputs, Brought brought) {
  Planner planner(*this, graph, sized, outputs, brought);
  for (const Graph::Input& input : graph.inputs)
    planner.add_given(input.name, input.kind == Graph::Kind::state ? Holds::state : Holds::given,
                      inputs);
  for (size_t i = 0; i < steps.size(); ++i) planner.note_updates(steps[i], i);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!steps[i].is_const) {
      planner.add(steps[i], i);
      continue;
    }
    for (const std::string& output : steps[i].outputs)
      planner.add_given(output, Holds::given, inputs);
  }
}

Tensor Plan::tensor(const std::string& value, const TensorType& type) const {
  std::vector<Tensor::PlaneView> planes;
  for (const Part& part : values.at(value))
    planes.push_back({memories[part.memory].buffer, part.view});
  return {type, planes};
}

Arguments Plan::describe(const Step& step, const Named<int64_t>& sizes) const {
  Arguments arguments{sizes};
  const auto add = [&](const std::string& name, const TensorType& type, const std::string& value) {
    const std::vector<Plane> planes = planes_of(type.element);
    for (size_t i = 0; i < planes.size(); ++i) {
      const Part& part = values.at(value)[i];
      arguments.add_layout(name + planes[i].suffix, {memories[part.memory].buffer, part.view});
    }
  };
  for (const auto& [name, value] : step.inputs) add(name, step.call.input(name), value);
  for (size_t i = 0; i < step.outputs.size(); ++i)
    add(step.op->outputs[i], step.call.outputs[i], step.outputs[i]);
  return arguments;
}

std::optional<std::vector<View>> views_of(const Step& step, const OpCall& call,
                                          const std::vector<View>& operands) {
  if (step.op->joins_inputs) return operands;
  if (!step.op->view || call.inputs.begin()->second.element != call.outputs[0].element)
    return std::nullopt;
  const std::optional<View> view = view_through(*step.op, call, operands[0]);
  return view ? std::optional(std::vector{*view}) : std::nullopt;
}

std::vector<std::string> ordered_inputs(const Step& step) {
  std::vector<std::string> values;
  for (const OperandSpec& spec : step.op->inputs) {
    if (step.inputs.contains(spec.name)) values.push_back(step.inputs.at(spec.name));
  }
  return values;
}

Named<int64_t> sizes_or_bounds(const Graph& graph, const Types& types, Named<int64_t> sizes) {
  for (const Graph::Input& input : graph.inputs) {
    for (const Dim& dim : types[input.name].type.shape) {
      if (dim.is_named()) sizes.try_emplace(dim.name, dim.bound);
    }
  }
  return sizes;
}

Graph with_sizes(Graph graph, const Registry& registry, const Named<int64_t>& sizes) {
  for (Graph::Node& node : graph.nodes)
    node.attributes = registry.find(node.op).with_sizes(node.attributes, sizes);
  for (Graph::Input& input : graph.inputs) input.type = with_sizes(input.type, sizes);
  return graph;
}

Named<int64_t> all_sizes(const Graph& graph, const Registry& registry, Named<int64_t> sizes) {
  return Sized(graph, registry, Types(graph, registry), std::move(sizes)).sizes;
}

std::vector<Step> launched_steps(const Graph& graph, const Registry& registry,
                                 const Named<int64_t>& sizes) {
  const Types types(graph, registry);
  const Named<int64_t> all = sizes_or_bounds(graph, types, sizes);
  std::vector<Step> steps = steps_of(graph, registry);
  try {
    std::vector<Step> launched;
    const Plan plan(graph, steps, Sized(graph, registry, types, all), {}, {});
    for (const size_t index : plan.launched)
      launched.emplace_back(steps[index]).is_strided =
          !plan.describe(steps[index], {}).layouts.empty();
    return launched;
  } catch (const Error&) {
    // Names need not be able to reach their bounds together.
    if (all.size() == sizes.size()) throw;
  }
  const Uses uses(graph, registry);
  const BlockRules rules(graph, types, uses);
  std::erase_if(steps, [&](const Step& step) {
    return step.is_const || step.op->joins_inputs || (step.op->view && rules.is_view(step.first));
  });
  return steps;
}

}  // namespace heddle::detail::inline graph
