#include "heddle/graph/detail/plan.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "fusion/blocks.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline graph {
namespace {

using Holds = Plan::Memory::Holds;

/// The stride that a kernel is given: 0 on an axis where it cannot matter.
Dim effective_stride(const DimView& view, size_t axis) {
  return view.shape[axis].most() > 1 ? view.strides[axis] : 0;
}

bool has_constant_strides(const DimView& view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (effective_stride(view, axis).is_named()) return false;
  }
  return true;
}

class Planner {
 public:
  Planner(Plan& plan, const StepGraph& graph, const Plan::Options& options)
      : plan_(plan),
        graph_(graph),
        options_(options),
        outputs_(graph.outputs.begin(), graph.outputs.end()) {}

  void run() {
    for (const Graph::Input& input : graph_.inputs) {
      add_value(input.name, input.type, 0,
                input.kind == Graph::Kind::state      ? Holds::state
                : input.kind == Graph::Kind::constant ? Holds::constant
                                                      : Holds::input);
    }
    for (size_t i = 0; i < graph_.steps.size(); ++i) add_updates(i);
    for (size_t i = 0; i < graph_.steps.size(); ++i) {
      if (!add_view(i)) add_launch(i);
    }
    assign_slots(plan_, options_.like);
  }

 private:
  Plan::Size size(const Dim& dim) {
    const auto [entry, is_new] =
        sizes_.try_emplace(dim.is_named() ? dim.name : std::to_string(dim.size), plan_.dims.size());
    if (is_new) plan_.dims.push_back(dim);
    return entry->second;
  }

  /// With memory of its own.
  void add_value(const std::string& name, const TensorType& type, size_t step, Holds holds) {
    const auto given = options_.given.find(name);
    std::vector<Plan::Part> parts;
    for (const Plane& plane : planes_of(type.element)) {
      const auto [layout, gaps] =
          given == options_.given.end() ? GivenPlane() : given->second[parts.size()];
      DimView view(plane.type, plane_shape(plane, type.shape));
      plan_.memories.push_back(
          {holds, size(view.count() * size_of(plane.type)), layout.alignment, step, step});
      for (size_t next = view.shape.size(); gaps != 0 && next-- > 1;) {
        Dim& stride = view.strides[next - 1] = view.strides[next] * view.shape[next];
        if ((gaps >> (next - 1) & 1) == 0) continue;
        stride = 1;
        stride.name = given_stride(name, parts.size(), next - 1);
        stride.multiple_of = layout.stride_multiple;
      }
      parts.push_back({plan_.memories.size() - 1, std::move(view)});
    }
    plan_.values.emplace(name, Plan::Value{type, std::move(parts)});
  }

  /// These come first, since a view of a state must know whether an update is still to come.
  void add_updates(size_t index) {
    const Step& step = graph_.steps[index];
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const auto updated = step.inputs.find(step.output_name(i));
      if (updated == step.inputs.end()) continue;
      const Plan::Value state = plan_.values.at(updated->second);
      const auto is_it = [&](const auto& input) {
        const auto value = plan_.values.find(input.second);
        return value != plan_.values.end() &&
               value->second.parts[0].memory == state.parts[0].memory;
      };
      if (std::ranges::count_if(step.inputs, is_it) > 1)
        reject("at '{}': '{}' would be read while it is updated", step.outputs[i], updated->second);
      for (const Plan::Part& part : state.parts) plan_.memories[part.memory].last_update = index;
      plan_.values.emplace(step.outputs[i], state);
    }
  }

  /// Where the step's result lies among its operands, or nothing if it is to be computed.
  std::vector<Plan::Part> viewed_parts(const Step& step) const {
    std::vector<Plan::Part> parts;
    if (!step.op->view && !step.op->joins_inputs) return parts;
    for (const OperandSpec& spec : step.op->inputs) {
      if (!step.inputs.contains(spec.name)) continue;
      const std::vector<Plan::Part>& own = plan_.values.at(step.inputs.at(spec.name)).parts;
      parts.insert(parts.end(), own.begin(), own.end());
    }
    if (step.op->joins_inputs) {
      const auto is_aligned = [&](const Plan::Part& part, const Plane& plane) {
        const PlaneLayout layout = layout_of(part);
        return layout.alignment % (plane.alignment * size_of(plane.type)) == 0 &&
               layout.stride_multiple % plane.alignment == 0;
      };
      if (!std::ranges::equal(parts, planes_of(step.call.outputs[0].element), is_aligned))
        return {};
      return parts;
    }
    if (step.call.inputs.begin()->second.element.format() != nullptr) return {};
    const std::optional<DimView> view = view_through(*step.op, step.call, parts[0].view);
    if (!view) return {};
    return {{parts[0].memory, *view}};
  }

  /// A view must not change under its users, nor keep much more alive than it shows.
  bool can_stay_a_view(const Plan::Part& part, size_t index) const {
    const Step& step = graph_.steps[index];
    const Plan::Memory& memory = plan_.memories[part.memory];
    const bool is_output = outputs_.contains(step.outputs[0]);
    const bool is_contiguous = part.view.is_contiguous();
    if (memory.holds == Holds::state && (is_output || memory.last_update > index)) return false;
    if (options_.is_for_export && !is_contiguous && !has_constant_strides(part.view)) return false;
    if (!is_output) return true;
    if (memory.holds == Holds::temporary || memory.holds == Holds::constant ||
        options_.is_for_export)
      return is_contiguous &&
             part.view.count() * size_of(part.view.type) == plan_.dims[memory.bytes];
    return is_contiguous || step.op->joins_inputs;
  }

  bool add_view(size_t index) {
    const Step& step = graph_.steps[index];
    const std::string& name = step.outputs[0];
    std::vector<Plan::Part> parts = viewed_parts(step);
    const auto can_stay = [&](const Plan::Part& part) { return can_stay_a_view(part, index); };
    if (parts.empty() || options_.given.contains(name) || !std::ranges::all_of(parts, can_stay))
      return false;
    for (const Plan::Part& part : parts) {
      Holds& holds = plan_.memories[part.memory].holds;
      if (holds == Holds::temporary && outputs_.contains(name)) holds = Holds::output;
    }
    plan_.values.emplace(name, Plan::Value{step.call.outputs[0], std::move(parts)});
    return true;
  }

  PlaneLayout layout_of(const Plan::Part& part) const {
    const DimView& view = part.view;
    if (view.count().is(0)) return {};
    const uint32_t element = size_of(view.type);
    PlaneLayout layout{
        uint32_t(std::gcd(view.offset.divisor() * element, plan_.memories[part.memory].alignment))};
    if (view.is_contiguous()) return layout;
    layout.stride_multiple = 16 / element;
    for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
      const Dim stride = effective_stride(view, axis);
      layout.stride_multiple = uint32_t(std::gcd(stride.divisor(), layout.stride_multiple));
      if (has_constant_strides(view)) layout.fixed_strides.push_back(stride.size);
    }
    return layout;
  }

  void add_launch(size_t index) {
    const Step& step = graph_.steps[index];
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const std::string& name = step.outputs[i];
      if (plan_.values.contains(name)) continue;
      add_value(name, step.call.outputs[i], index,
                options_.given.contains(name) ? Holds::given_output
                : outputs_.contains(name)     ? Holds::output
                                              : Holds::temporary);
    }
    Plan::Launch launch{index};
    Plan::Task task{index};
    std::string key = fmt::format("{} {}", fmt::ptr(step.op.get()), call_key(*step.op, step.call));
    for (const OperandPlane& plane : operand_planes(*step.op, step.call)) {
      const std::string& value =
          plane.output ? step.outputs[*plane.output] : step.inputs.at(plane.operand);
      const Plan::Part& part = plan_.values.at(value).parts[plane.index];
      const uint32_t element = size_of(part.view.type);
      plan_.memories[part.memory].last = index;
      launch.operands.push_back(
          {part.memory, size(part.view.offset * element), size(part.view.extent() * element)});
      const PlaneLayout layout = layout_of(part);
      if (layout == PlaneLayout()) continue;
      task.layouts[plane.buffer] = layout;
      key += fmt::format(" {}:{}", plane.buffer, layout.alignment);
      for (size_t axis = 0; layout.stride_multiple != 0 && axis + 1 < part.view.shape.size();
           ++axis) {
        const Plan::Size stride = size(effective_stride(part.view, axis));
        task.params[stride_param(plane.buffer, axis)] = stride;
        key += fmt::format(",{}", stride);
      }
    }
    const auto [known, is_new] = tasks_.try_emplace(std::move(key), plan_.tasks.size());
    if (is_new) add_task(std::move(task));
    launch.task = known->second;
    plan_.launches.push_back(std::move(launch));
  }

  void add_task(Plan::Task task) {
    const OpCall& call = graph_.steps[task.step].call;
    for (const Dim& dim : named_dims(call)) task.params[dim.name] = size(dim);
    Dim written = 0;
    for (const TensorType& type : call.outputs) {
      for (const Plane& plane : planes_of(type.element))
        written = max(written, min(product(plane_shape(plane, type.shape)), 1));
    }
    task.written = size(written);
    plan_.tasks.push_back(std::move(task));
  }

  Plan& plan_;
  const StepGraph& graph_;
  const Plan::Options& options_;
  std::unordered_set<std::string> outputs_;
  std::unordered_map<std::string, size_t> sizes_, tasks_;
};

}  // namespace

Plan::Plan(const StepGraph& graph, const Options& options) { Planner(*this, graph, options).run(); }
Plan::Plan(const StepGraph& graph) : Plan(graph, Options()) {}

GivenLayouts with_all_outputs(const StepGraph& graph, GivenLayouts given) {
  const std::unordered_set<std::string> outputs(graph.outputs.begin(), graph.outputs.end());
  for (const Step& step : graph.steps) {
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (outputs.contains(step.outputs[i]) && !step.inputs.contains(step.output_name(i)))
        given[step.outputs[i]].resize(planes_of(step.call.outputs[i].element).size());
    }
  }
  return given;
}

std::string given_stride(std::string_view value, size_t plane, size_t axis) {
  return fmt::format("stride({},{},{})", value, plane, axis);
}

}  // namespace heddle::detail::inline graph
