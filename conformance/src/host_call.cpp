#include "host_call.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/picks.hpp"
#include "reference.hpp"

namespace heddle::detail::inline conformance {
namespace {

// In multiply-adds of a reference, which take a few nanoseconds. Values count for their memory too.
constexpr double kMostForWhole = 1 << 28;
constexpr double kMostForSample = 1 << 27;
constexpr double kResultCost = 128, kOperandCost = 8;
/// The two ends of an axis, and one index between.
constexpr int64_t kFewestPicks = 3;

double count_of(const Picks& picks) {
  double count = 1;
  for (const std::vector<int64_t>& indices : picks) count *= double(indices.size());
  return count;
}

/// The first index, the last, and one from each equal stretch between, so that no tile size is
/// favoured.
std::vector<int64_t> scattered_indices(int64_t size, int64_t count) {
  std::mt19937_64 engine(size);
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * size / count;
    indices.push_back(first + int64_t(engine() % ((i + 1) * size / count - first)));
  }
  indices.front() = 0;
  indices.back() = size - 1;
  return indices;
}

TensorEstimate part_of(const TensorEstimate& whole, const Picks& picks) {
  TensorEstimate part{{whole.type.element, shape_of(picks)}, take(whole.tensor, picks)};
  if (whole.errors.empty()) return part;
  for (const int64_t place : places_of(picks, whole.type.shape))
    part.errors.push_back(whole.errors[place]);
  return part;
}

}  // namespace

/// The parts of a call whose op has a rule for them.
class HostCall::Excerpts {
 public:
  Excerpts(const OpEntry& op, OpCall call, Named<HostValue> operands, double effort)
      : op_(op), call_(std::move(call)), operands_(std::move(operands)), effort_(effort) {}

  bool is_worth_sampling() {
    if (op_.reference.target<SampledReference>() == nullptr) return false;
    // The whole reference decodes all of a table, however little of it is used.
    double total = 0;
    for (const auto& input : call_.inputs) total += kOperandCost * double(input.second.count());
    for (size_t i = 0; i < call_.outputs.size(); ++i)
      total += cost(i, every_index(call_.outputs[i].shape));
    return total > effort_ * kMostForWhole;
  }

  std::vector<Expected> whole() const {
    Named<TensorEstimate> operands;
    for (const auto& [name, operand] : operands_) operands.emplace(name, operand.at({}));
    return evaluate(op_, call_, std::move(operands));
  }

  /// Of a sample: the picks of the axis that has most are halved until they are cheap enough.
  Expectation expectation(size_t output, const std::string& name) {
    const TensorType& type = call_.outputs[output];
    const Shape& shape = type.shape;
    Picks picks = every_index(shape);
    if (count_of(picks) == 0) return {name, type};
    while (!picks.empty() && cost(output, picks) > effort_ * kMostForSample) {
      const auto most = std::ranges::max_element(picks, {}, &std::vector<int64_t>::size);
      if (std::ssize(*most) <= kFewestPicks) break;
      *most = scattered_indices(shape[most - picks.begin()].size,
                                std::max((std::ssize(*most) + 1) / 2, kFewestPicks));
    }
    const Excerpt part = excerpt(output, picks);
    const Picks& sample = part.outputs[output];
    Expectation made{name, type, values_at(part, output, sample)};
    if (shape_of(sample) != shape) made.sample = sample;
    if (made.sample && part.covers_update) {
      const TensorEstimate before = operands_.at(op_.outputs[output]).at({});
      if (before.errors.empty()) made.unchanged = before.tensor;
    }
    return made;
  }

  double cost(size_t output, const Picks& picks) {
    if (count_of(picks) == 0) return 0;
    // A value that several nodes read is asked the same by each.
    if (costed_ == std::pair(output, picks)) return cost_;
    const Excerpt part = excerpt(output, picks);
    cost_ = count_of(part.outputs[output]) * (kResultCost + double(part.terms));
    for (const auto& [name, operand] : operands_) {
      if (part.indices.contains(name)) continue;
      const auto found = part.operands.find(name);
      const Picks taken =
          found != part.operands.end() ? found->second : every_index(operand.type.shape);
      cost_ += kOperandCost * count_of(taken) + operand.cost(taken);
    }
    costed_ = {output, picks};
    return cost_;
  }

  Expected at(size_t output, const Picks& picks) {
    if (count_of(picks) == 0) return {};
    if (computed_ == std::pair(output, picks)) return values_;
    return values_at(excerpt(output, picks), output, picks);
  }

 private:
  Expected values_at(const Excerpt& part, size_t output, const Picks& picks) {
    const std::vector<Estimate> given = std::move(run(part)[output].values);
    Picks within = picks;
    for (size_t axis = 0; axis < picks.size(); ++axis) {
      for (int64_t& index : within[axis]) {
        index = place_in(part.outputs[output][axis], index);
        if (index < 0) reject("{}: an excerpt lacks values that were asked of it", op_.id);
      }
    }
    values_ = {};
    for (const int64_t place : places_of(within, shape_of(part.outputs[output])))
      values_.values.push_back(given[place]);
    computed_ = {output, picks};
    return values_;
  }

  Excerpt excerpt(size_t output, Picks wanted) const {
    for (std::vector<int64_t>& indices : wanted) indices = sorted_set(std::move(indices));
    const auto read = [&](std::string_view name) {
      return operands_.at(std::string(name)).at({}).tensor.values();
    };
    Excerpt part = op_.reference.target<SampledReference>()->excerpt({call_, output, wanted, read});
    check(part);
    return part;
  }

  /// The rule may be an outside op's.
  void check(const Excerpt& part) const {
    const auto lie_on = [](const std::vector<int64_t>& indices, const Dim& dim) {
      return std::ranges::all_of(indices, [&](int64_t i) { return i >= 0 && i < dim.size; });
    };
    const auto lie_in = [&](const Picks& picks, const TensorType& type) {
      return std::ranges::equal(picks, type.shape, lie_on);
    };
    const auto fits = [&](const auto& operand) {
      return lie_in(operand.second, call_.input(operand.first));
    };
    if (!std::ranges::equal(part.outputs, call_.outputs, lie_in) ||
        !std::ranges::all_of(part.operands, fits))
      reject("{}: an excerpt picks values that the call does not have", op_.id);
  }

  std::vector<Expected> run(const Excerpt& part) const {
    Named<TensorEstimate> operands;
    for (const auto& [name, tensor] : part.indices)
      operands.emplace(name, TensorEstimate::exact(tensor));
    for (const auto& [name, picks] : part.operands)
      operands.emplace(name, operands_.at(name).at(picks));
    for (const auto& [name, operand] : operands_) {
      if (!operands.contains(name)) operands.emplace(name, operand.at({}));
    }
    OpCall call = call_;
    for (const auto& [name, operand] : operands) call.inputs.insert_or_assign(name, operand.type);
    for (const auto& [name, value] : part.attributes.all()) call.attributes.set(name, value);
    for (size_t i = 0; i < call.outputs.size(); ++i)
      call.outputs[i].shape = shape_of(part.outputs[i]);
    return evaluate(op_, call, std::move(operands));
  }

  const OpEntry& op_;
  OpCall call_;
  Named<HostValue> operands_;
  double effort_;
  std::optional<std::pair<size_t, Picks>> costed_, computed_;
  double cost_ = 0;
  Expected values_;
};

HostValue HostValue::of(const TensorEstimate& known) {
  return {known.type,
          [held = std::make_shared<TensorEstimate>(known)](const std::optional<Picks>& picks) {
            return picks ? part_of(*held, *picks) : *held;
          }};
}

HostValue HostValue::map(std::function<TensorEstimate(const TensorEstimate&)> change) const {
  return {type,
          [given = at, change = std::move(change)](const std::optional<Picks>& picks) {
            return change(given(picks));
          },
          cost};
}

HostCall::HostCall(const OpEntry& op, OpCall call, Named<HostValue> operands, double effort)
    : types_(call.outputs),
      excerpts_(std::make_shared<Excerpts>(op, std::move(call), std::move(operands), effort)) {
  if (!excerpts_->is_worth_sampling()) whole_ = std::exchange(excerpts_, nullptr)->whole();
}

HostCall HostCall::of(const Graph::Node& node, const Types::Call& declared,
                      const Named<int64_t>& sizes,
                      const std::function<HostValue(const std::string&)>& known) {
  Named<HostValue> operands;
  Named<TensorType> types;
  for (const auto& [name, operand] : node.operands) {
    operands.emplace(name, operand.is_number()
                               ? HostValue::exact(HostTensor::from_values(declared.call.input(name),
                                                                          {&operand.number, 1}))
                               : known(operand.value));
    types.emplace(name, operands.at(name).type);
  }
  const auto& [op, call] = declared;
  return {*op, op->resolve(types, op->with_sizes(call.attributes, sizes), call.formats),
          std::move(operands)};
}

Expectation HostCall::expectation(size_t output, const std::string& name) const {
  return excerpts_ ? excerpts_->expectation(output, name)
                   : Expectation{name, types_[output], whole_[output]};
}

HostValue HostCall::result(size_t output) const {
  const TensorType& type = types_[output];
  if (!excerpts_) return HostValue::of(TensorEstimate::unrounded(type, whole_[output]));
  return {
      type,
      [excerpts = excerpts_, output, type](const std::optional<Picks>& some) {
        const Picks picks = some ? *some : every_index(type.shape);
        return TensorEstimate::unrounded({type.element, shape_of(picks)},
                                         excerpts->at(output, picks));
      },
      [excerpts = excerpts_, output](const Picks& picks) { return excerpts->cost(output, picks); }};
}

std::vector<Expectation> expectations(const OpEntry& op, const OpCall& call,
                                      const Named<HostTensor>& inputs, double effort) {
  Named<HostValue> operands;
  for (const auto& [name, tensor] : inputs) operands.emplace(name, HostValue::exact(tensor));
  const HostCall host(op, concrete_call(op, call, inputs), std::move(operands), effort);
  std::vector<Expectation> all;
  for (const std::string& name : op.outputs_for(call.attributes)) {
    all.push_back(host.expectation(all.size(), name));
    if (!op.reference) all.back().source = "reference device";
  }
  return all;
}

std::vector<Expectation> expectations(const Step& step, const Graph& graph, const Types& types,
                                      const Named<int64_t>& sizes,
                                      const Named<HostTensor>& values) {
  Named<HostValue> known;
  for (const auto& [operand, value] : step.inputs)
    known.emplace(value, HostValue::exact(values.at(value)));
  std::vector<Expectation> all(step.outputs.size());
  for (size_t index = step.first; index < step.first + step.count; ++index) {
    const Graph::Node& node = graph.nodes[index];
    const HostCall call = HostCall::of(node, types.node(index), sizes,
                                       [&](const std::string& value) { return known.at(value); });
    for (size_t i = 0; i < node.results.size(); ++i) {
      known.insert_or_assign(node.results[i], call.result(i));
      const size_t place = std::ranges::find(step.outputs, node.results[i]) - step.outputs.begin();
      if (place < all.size()) all[place] = call.expectation(i, step.output_name(place));
    }
  }
  return all;
}

}  // namespace heddle::detail::inline conformance
