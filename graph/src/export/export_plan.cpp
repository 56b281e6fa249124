#include <algorithm>
#include <set>

#include "export/launches.hpp"
#include "export/placement.hpp"
#include "export/samples.hpp"
#include "export/shelf.hpp"
#include "export/variants.hpp"
#include "fusion/blocks.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline graph {
namespace {

using Role = ExportPlan::Role;
using Stage = ExportPlan::Stage;

/// Gives a step a barrier if it shares written memory with one since the last barrier.
class Barriers {
 public:
  /// An operand's plane, or a slot of a shelf.
  using Place = std::pair<size_t, uint32_t>;

  bool are_needed_for(const std::set<Place>& read, const std::set<Place>& written) {
    const auto was_written = [&](const Place& place) { return written_.contains(place); };
    const auto was_read = [&](const Place& place) { return read_.contains(place); };
    const bool waits = std::ranges::any_of(read, was_written) ||
                       std::ranges::any_of(written, was_written) ||
                       std::ranges::any_of(written, was_read);
    if (waits) *this = {};
    read_.insert(read.begin(), read.end());
    written_.insert(written.begin(), written.end());
    return waits;
  }

 private:
  std::set<Place> read_, written_;
};

class Exporter {
 public:
  Exporter(ExportPlan& plan, const Graph& graph, const Registry& registry, const Target& target,
           const std::optional<Schedule>& schedule)
      : plan_(plan),
        graph_(graph),
        target_(target),
        schedule_(schedule),
        types_(graph, registry),
        dimensions_(plan, graph, types_),
        placement_(graph, registry, sample_sizes(plan, dimensions_, graph, registry, types_)) {
    std::vector<int64_t> bounds;
    for (const ExportPlan::Size& size : plan.sizes)
      bounds.push_back(size.most - size.most % size.multiple_of);
    const auto is_bounded = [](const ExportPlan::Size& size) { return size.most < kMaxDim; };
    is_fixed_ =
        std::ranges::all_of(plan.sizes, is_bounded) && plan.formulas->broken_by(bounds) == nullptr;
  }

  void run() {
    add_operands();
    for (const size_t step : placement_.plan.launched) {
      if (placement_.once[step]) continue;
      for (const auto& [name, use] : uses_of(placement_.steps[step]))
        read_in_calls_.insert(use.part.memory);
    }
    for (const size_t step : placement_.plan.launched) at_step(step, &Exporter::add_needs);
    // An operand's name has no space.
    prepared_.lay_out(plan_, "prepared constants", Role::prepared);
    scratch_[size_t(Stage::prepare)].lay_out(plan_, "prepare scratch", Role::scratch);
    scratch_[size_t(Stage::run)].lay_out(plan_, "run scratch", Role::scratch);
    for (const size_t step : placement_.plan.launched) at_step(step, &Exporter::add_launches);
  }

 private:
  /// One plane of one of a step's operands.
  struct Use {
    const Plan::Part& part;
    const Dimensions::PlaneSize& size;
  };

  void at_step(size_t step, void (Exporter::*action)(size_t)) try {
    (this->*action)(step);
  } catch (const Error& error) {
    fail(error.kind(), "at '{}': {}", placement_.steps[step].outputs.back(), error.what());
  }

  size_t stage_of(size_t step) const {
    return size_t(placement_.once[step] ? Stage::prepare : Stage::run);
  }

  void add_operands() {
    for (const Graph::Input& input : graph_.inputs) {
      add_operand(input.name, input.kind == Graph::Kind::constant ? Role::constant
                              : input.kind == Graph::Kind::state  ? Role::state
                                                                  : Role::input);
    }
    for (const std::string& output : graph_.outputs) {
      const auto is_it = [&](const Graph::Input& input) { return input.name == output; };
      if (types_[output].state.empty() && std::ranges::none_of(graph_.inputs, is_it))
        add_operand(output, Role::output);
    }
  }

  void add_operand(const std::string& value, Role role) {
    const TensorType& type = types_[value].type;
    const std::vector<Plane> planes = planes_of(type.element);
    for (size_t i = 0; i < planes.size(); ++i) {
      const Dimensions::PlaneSize& size = dimensions_.planes(value)[i];
      buffer_of_[placement_.plan.values.at(value)[i].memory] = plan_.buffers.size();
      plan_.buffers.push_back({value + planes[i].suffix, role, size.bytes,
                               plane_alignment(target_, PlaneLayout().alignment), size.type,
                               size.shape, value, to_string(type)});
    }
  }

  /// By the names that the step's programs know them by.
  Named<Use> uses_of(const Step& step) const {
    Named<Use> uses;
    const auto add = [&](const std::string& name, const std::string& value) {
      const std::vector<Plane> planes = planes_of(types_[value].type.element);
      for (size_t i = 0; i < planes.size(); ++i) {
        uses.emplace(name + planes[i].suffix,
                     Use{placement_.plan.values.at(value)[i], dimensions_.planes(value)[i]});
      }
    };
    for (const auto& [name, value] : step.inputs) add(name, value);
    for (size_t i = 0; i < step.outputs.size(); ++i) add(step.op->outputs[i], step.outputs[i]);
    return uses;
  }

  /// 0 where it has nothing to write.
  Formula writes_something(const Step& step) const {
    Formula bytes = plan_.formulas->number(0);
    for (const std::string& value : step.outputs) {
      for (const Dimensions::PlaneSize& plane : dimensions_.planes(value))
        bytes = bytes + plane.bytes;
    }
    return smaller(bytes, 1);
  }

  const Variants& variants_of(size_t index) {
    const Step& step = placement_.steps[index];
    const Arguments arguments = placement_.plan.describe(step, {});
    const Layouts layouts = with_fixed_strides(arguments.layouts, arguments.values);
    return variants_
        .try_emplace({step.op.get(), call_key(*step.op, step.call), layouts}, plan_, step, layouts,
                     dimensions_.named(), target_,
                     placement_.once[index] ? std::nullopt : schedule_)
        .first->second;
  }

  Formula reserved(Formula bytes, uint64_t most) {
    return is_fixed_ ? plan_.formulas->number(most) : bytes;
  }

  void add_temporaries(size_t index) {
    for (const std::string& value : placement_.steps[index].outputs) {
      const std::string& state = types_[value].state;
      const auto is_it = [&](const auto& input) { return types_[input.second].state == state; };
      if (!state.empty() && std::ranges::count_if(placement_.steps[index].inputs, is_it) > 1)
        reject("'{}' would be read while it is updated", state);
      const std::vector<Plan::Part>& parts = placement_.plan.values.at(value);
      for (size_t i = 0; i < parts.size(); ++i) {
        if (buffer_of_.contains(parts[i].memory)) continue;
        const Plan::Memory& memory = placement_.plan.memories[parts[i].memory];
        const Formula bytes = dimensions_.planes(value)[i].bytes;
        const bool is_kept = placement_.once[index] && read_in_calls_.contains(parts[i].memory);
        (is_kept ? prepared_ : scratch_[stage_of(index)])
            .add({memory.name, memory.bytes, memory.first, is_kept ? SIZE_MAX : memory.last},
                 reserved(bytes, bytes.most()));
      }
    }
  }

  void add_needs(size_t index) {
    add_temporaries(index);
    const Step& step = placement_.steps[index];
    if (writes_something(step).constant() == 0U) return;
    const Variants& variants = variants_of(index);
    const Named<Use> uses = uses_of(step);
    Named<std::pair<Formula, uint64_t>> needs;
    for (size_t i = 0; i < variants.all.size(); ++i) {
      for (const auto& [name, bytes] : variants.all[i].bytes) {
        if (uses.contains(name)) continue;
        auto& [chosen, most] = needs.try_emplace(name, plan_.formulas->number(0), 0).first->second;
        chosen = choose(equals(variants.choice, i), bytes, chosen);
        most = std::max(most, variants.all[i].most_bytes.at(name));
      }
    }
    for (const auto& [name, need] : needs) {
      const auto [bytes, most] = need;
      if (is_fixed_) {
        require_when(writes_something(step), at_most(bytes, most),
                     fmt::format("{}: its scratch buffer '{}' passes the {} bytes that it has at "
                                 "the bounds",
                                 step.op->id, name, most));
      }
      scratch_[stage_of(index)].add({scratch_name(index, name), most, index, index},
                                    reserved(bytes, most));
    }
  }

  Span span_of(const Use& use, size_t stage) const {
    const View& view = use.part.view;
    const uint32_t size = size_of(view.type);
    Formula bytes = use.size.bytes;
    if (!view.is_contiguous()) {
      Formula last = plan_.formulas->number(0);
      for (size_t axis = 0; axis < view.shape.size(); ++axis)
        last = last + (use.size.shape[axis] - 1) * effective_stride(view, axis);
      bytes = choose(bytes, (last + 1) * size, 0);
    }
    const uint64_t offset = uint64_t(view.offset) * size;
    if (const auto found = buffer_of_.find(use.part.memory); found != buffer_of_.end())
      return {found->second, plan_.formulas->number(0), offset, bytes};
    const std::string& name = placement_.plan.memories[use.part.memory].name;
    const Shelf& shelf = prepared_.has(name) ? prepared_ : scratch_[stage];
    return {shelf.buffer(), shelf.start_of(name), offset, bytes};
  }

  void add_launches(size_t index) {
    const Step& step = placement_.steps[index];
    if (writes_something(step).constant() == 0U) return;
    const size_t stage = stage_of(index);
    const Variants& variants = variants_of(index);
    const Named<Use> uses = uses_of(step);
    ExportPlan::Step made{step.op->id, step.outputs};
    std::set<Barriers::Place> read, written;
    for (size_t i = 0; i < variants.all.size(); ++i) {
      const Formula when = writes_something(step) * equals(variants.choice, i);
      for (const Variants::Call& call : variants.all[i].calls) {
        std::vector<Span> spans;
        for (const BufferDecl& buffer : call.canonical.buffers) {
          if (buffer.space != Space::storage) continue;
          const Shelf& shelf = scratch_[stage];
          const Span& span = spans.emplace_back(
              uses.contains(buffer.name)
                  ? span_of(uses.at(buffer.name), stage)
                  : Span{shelf.buffer(), shelf.start_of(scratch_name(index, buffer.name)), 0,
                         variants.all[i].bytes.at(buffer.name)});
          (buffer.access == Access::read ? read : written).emplace(span.buffer, span.start.id);
          plan_.buffers[span.buffer].used_in[stage] = true;
        }
        made.launches.push_back(
            make_launch(plan_, call.kernel, when, call.canonical, call.params, spans));
      }
    }
    made.barrier = barriers_[stage].are_needed_for(read, written);
    plan_.stages[stage].push_back(std::move(made));
  }

  ExportPlan& plan_;
  const Graph& graph_;
  const Target& target_;
  const std::optional<Schedule>& schedule_;
  Types types_;
  Dimensions dimensions_;
  Placement placement_;
  bool is_fixed_;                       ///< Shelves are laid out once, for the bounds.
  std::map<size_t, size_t> buffer_of_;  ///< For the memories that are the caller's.
  std::set<size_t> read_in_calls_;
  std::map<std::tuple<const OpEntry*, std::string, Layouts>, Variants> variants_;
  Shelf prepared_;
  std::array<Shelf, 2> scratch_;
  std::array<Barriers, 2> barriers_;
};

}  // namespace

ExportPlan plan_export(const Graph& graph, const Registry& registry, const Target& target,
                       const std::optional<Schedule>& schedule) {
  ExportPlan plan;
  Exporter(plan, graph, registry, target, schedule).run();
  return plan;
}

}  // namespace heddle::detail::inline graph
