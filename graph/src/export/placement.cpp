#include "export/placement.hpp"

#include <algorithm>
#include <set>

namespace heddle::detail::inline graph {
namespace {

/// A step that makes an output runs in each call, and so does what depends on it.
std::vector<bool> take_const_steps(const Graph& graph, std::vector<Step>& steps) {
  std::set<std::string> made_in_calls;
  const auto is_output = [&](const std::string& value) {
    return std::ranges::count(graph.outputs, value) != 0;
  };
  const auto waits = [&](const auto& input) { return made_in_calls.contains(input.second); };
  std::vector<bool> once;
  for (Step& step : steps) {
    once.push_back(step.is_const && std::ranges::none_of(step.outputs, is_output) &&
                   std::ranges::none_of(step.inputs, waits));
    if (!once.back()) made_in_calls.insert(step.outputs.begin(), step.outputs.end());
    step.is_const = false;
  }
  return once;
}

/// Whether a kernel that is built for `largest` finds the elements of `view`.
bool lies_as(const View& view, const View& largest) {
  if (view.count() == 0) return true;
  if (largest.count() == 0 || view.offset != largest.offset) return false;
  if (largest.is_contiguous()) return view.is_contiguous();
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != effective_stride(largest, axis)) return false;
  }
  return true;
}

Plan plan_at(const Graph& graph, const std::vector<Step>& steps, const Sized& sized) {
  return {graph, steps, sized, {}, {}, Plan::Brought::all};
}

bool launches(const Plan& plan, size_t step) {
  return std::ranges::binary_search(plan.launched, step);
}

/// Finds the views that have to be copies.
class Review {
 public:
  Review(const Graph& graph, const Placement& placement, const std::deque<Sized>& samples)
      : steps_(placement.steps), once_(placement.once) {
    for (const Sized& sized : samples) plans_.push_back(plan_at(graph, steps_, sized));
  }

  /// What follows from such a view is judged in the next round.
  std::vector<size_t> copies() {
    std::vector<size_t> found;
    std::set<std::string> unsettled;
    const auto is_unsettled = [&](const auto& input) { return unsettled.contains(input.second); };
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      if (!step.op->view && !step.op->joins_inputs) continue;
      if (std::ranges::any_of(step.inputs, is_unsettled)) {
        unsettled.insert(step.outputs[0]);
      } else if (!is_steady(i) || (once_[i] && !is_whole(step))) {
        unsettled.insert(step.outputs[0]);
        found.push_back(i);
      }
    }
    return found;
  }

 private:
  const std::vector<Plan::Part>& parts(const std::string& value) const {
    return plans_[0].values.at(value);
  }

  bool is_steady(size_t index) const {
    const Step& step = steps_[index];
    const auto fits = [&](const Plan::Part& part, const Plan::Part& largest) {
      // A format's rows may have to be aligned.
      return lies_as(part.view, largest.view) &&
             (!step.op->joins_inputs || (largest.view.offset == 0 && largest.view.is_contiguous()));
    };
    return std::ranges::all_of(plans_, [&](const Plan& plan) {
      return !launches(plan, index) &&
             std::ranges::equal(plan.values.at(step.outputs[0]), parts(step.outputs[0]), fits);
    });
  }

  /// A part of a constant is copied, so that the rest can go.
  bool is_whole(const Step& step) const {
    if (step.op->joins_inputs) return true;
    const View& view = parts(step.outputs[0])[0].view;
    return view.is_contiguous() &&
           view.count() == parts(step.inputs.begin()->second)[0].view.count();
  }

  const std::vector<Step>& steps_;
  const std::vector<bool>& once_;
  std::vector<Plan> plans_;
};

}  // namespace

Placement::Placement(const Graph& graph, const Registry& registry, const std::deque<Sized>& samples)
    : steps(steps_of(graph, registry)),
      once(take_const_steps(graph, steps)),
      plan(plan_at(graph, steps, samples[0])) {
  std::map<std::shared_ptr<const OpEntry>, std::shared_ptr<OpEntry>> copying;
  while (true) {
    const std::vector<size_t> copies = Review(graph, *this, samples).copies();
    if (copies.empty()) break;
    for (const size_t index : copies) {
      std::shared_ptr<OpEntry>& op = copying[steps[index].op];
      if (!op) op = std::make_shared<OpEntry>(*steps[index].op);
      op->view = {};
      op->joins_inputs = false;
      steps[index].op = op;
    }
  }
  plan = plan_at(graph, steps, samples[0]);
}

}  // namespace heddle::detail::inline graph
