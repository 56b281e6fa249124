#include "heddle/conformance/check_graph.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "heddle/conformance/conformance.hpp"
#include "heddle/conformance/detail/graph_run.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "host_call.hpp"
#include "stored_values.hpp"

namespace heddle {
namespace {

using namespace detail;

/// The values that a pass may have had a reader compute again, and so skip their rounding.
std::unordered_set<std::string> computed_again(const Registry& registry, const Graph& meaning,
                                               const Graph& rewritten) {
  std::set<std::pair<std::string, std::string>> reads;
  for (const Graph::Node& node : rewritten.nodes) {
    for (const std::string& result : node.results) {
      for (const auto& operand : node.operands) reads.emplace(result, operand.second.value);
    }
  }
  std::unordered_set<std::string> values;
  for (size_t i = meaning.nodes.size(); i-- > 0;) {
    const Graph::Node& node = meaning.nodes[i];
    const std::string& result = node.results[0];
    if (!registry.find(node.op).value) {
      for (const std::string& made : node.results) values.erase(made);
    }
    for (const auto& [name, operand] : node.operands) {
      if (values.contains(result) || !reads.contains({result, operand.value}))
        values.insert(operand.value);
    }
  }
  return values;
}

/// A format's offset is rounded too, and may be as large as any value.
TensorEstimate as_decoded_term(const TensorEstimate& known) {
  if (!known.errors.empty()) return known;
  TensorEstimate term = TensorEstimate::before_rounding(known);
  if (!term.errors.empty()) term.errors.assign(term.errors.size(), std::ranges::max(term.errors));
  return term;
}

/// Follows a graph's nodes on the host, up to the first value that the device has otherwise.
class Walk {
 public:
  Walk(const Registry& registry, const Graph& graph, const Graph& rewritten,
       const StoredValues& stored)
      : graph_(graph),
        types_(graph, registry),
        uses_(graph, registry),
        stored_(stored),
        computed_again_(computed_again(registry, graph, rewritten)) {}

  GraphCheck run(const Named<HostTensor>& inputs) && {
    sizes_ = sizes_of_inputs(graph_, inputs);
    for (const Graph::Input& input : graph_.inputs)
      known_.emplace(input.name, HostValue::exact(inputs.at(input.name)));
    for (size_t i = 0; i < graph_.nodes.size() && agrees(); ++i) follow(i);
    for (const Graph::Input& input : graph_.inputs) {
      if (input.kind == Graph::Kind::state && agrees()) check_final(input.name);
    }
    for (const std::string& output : graph_.outputs) {
      if (agrees() && !stored_.as_planned.contains(memory_of(output)))
        blame(output, "is no longer an output");
    }
    for (const auto& [name, planned] : stored_.as_planned) {
      if (agrees()) check_plan(name, planned);
    }
    return std::move(check_);
  }

 private:
  bool agrees() const { return check_.failure.empty(); }

  /// Every name of a state stands for what it holds by then.
  std::string memory_of(const std::string& value) const {
    return types_[value].state.empty() ? value : types_[value].state;
  }

  /// A decoded value is a product, which a device may fuse with its reader's sum. The bound of a
  /// long sum, as in a matmul, allows for that already.
  bool may_skip_decoding_rounding(size_t reader, const std::string& value) const {
    const size_t maker = uses_[value].maker;
    if (maker == Uses::kNoNode || !types_.node(maker).op->value ||
        (stored_.values.contains(value) && !computed_again_.contains(value)))
      return false;
    const OpEntry& op = *types_.node(reader).op;
    const auto is_format = [](const auto& input) {
      return input.second.element.format() != nullptr;
    };
    return (op.value || op.inputs[0].reads != Reads::many_times) &&
           std::ranges::any_of(types_.node(maker).call.inputs, is_format);
  }

  void follow(size_t index) {
    const Graph::Node& node = graph_.nodes[index];
    const HostCall call =
        HostCall::of(node, types_.node(index), sizes_, [&](const std::string& value) {
          const HostValue& known = known_.at(memory_of(value));
          return may_skip_decoding_rounding(index, value) ? known.map(as_decoded_term) : known;
        });
    for (const auto& [name, operand] : node.operands) {
      if (!operand.is_number() && types_[operand.value].state.empty() &&
          uses_[operand.value].users.back() == index)
        known_.erase(operand.value);
    }
    if (const OpEntry& op = *types_.node(index).op; !op.reference) {
      check_.unreferenced.push_back(node.results[0]);
      doubt(why_unproved(op));
    }
    for (size_t i = 0; i < node.results.size() && agrees(); ++i) settle(node.results[i], call, i);
  }

  void settle(const std::string& value, const HostCall& call, size_t output) {
    const auto found = stored_.values.find(value);
    if (found != stored_.values.end()) {
      ++check_.compared;
      judge(found->second, call.expectation(output, value));
    }
    if (found == stored_.values.end() || computed_again_.contains(value)) {
      known_.insert_or_assign(memory_of(value), call.result(output));
      return;
    }
    const HostValue actual = HostValue::exact(found->second);
    known_.insert_or_assign(memory_of(value), stored_.used_unrounded.contains(value)
                                                  ? actual.map(TensorEstimate::before_rounding)
                                                  : actual);
  }

  void judge(const HostTensor& actual, const Expectation& expected) {
    if (const std::string wrong = expected.judge(actual, check_); !wrong.empty())
      return blame(expected.name, wrong);
    if (const std::string why = expected.why_inconclusive(); !why.empty())
      doubt(fmt::format("for '{}', {}", expected.name, why));
  }

  void doubt(const std::string& why) {
    if (check_.inconclusive.empty()) check_.inconclusive = why;
  }

  /// A pass may have dropped an update, or added one.
  void check_final(const std::string& state) {
    if (!stored_.values.contains(state)) return blame(state, "is no longer a state");
    const TensorEstimate known = known_.at(state).at({});
    Expected expected{{}, known.tensor};
    const std::vector<double> values = known.errors.empty() ? known.errors : known.tensor.values();
    for (size_t i = 0; i < values.size(); ++i)
      expected.values.emplace_back(values[i], known.errors[i]);
    judge(stored_.values.at(state), {state, known.type, expected});
  }

  void check_plan(const std::string& value, const HostTensor& planned) {
    const Comparison result = compare(planned, {{}, stored_.values.at(value)});
    if (result.passed()) return;
    blame(value, fmt::format("is right only while every value has memory of its own, or rests on "
                             "values that are never written. It differs at {}",
                             result.first_mismatch));
  }

  void blame(const std::string& value, const std::string& what) {
    check_.value = value;
    const size_t maker = types_.contains(value) ? uses_[value].maker : Uses::kNoNode;
    check_.failure =
        fmt::format("'{}'{} {}", value,
                    maker == Uses::kNoNode ? "" : " (" + graph_.nodes[maker].op + ")", what);
  }

  const Graph& graph_;
  Types types_;
  Uses uses_;
  const StoredValues& stored_;
  std::unordered_set<std::string> computed_again_;
  Named<int64_t> sizes_;
  Named<HostValue> known_;
  GraphCheck check_;
};

GraphCheck walk(const Device& device, const Registry& registry, const Graph& meaning,
                const Graph& rewritten, const Named<HostTensor>& inputs) {
  const StoredValues stored(device, registry, rewritten, inputs);
  return Walk(registry, meaning, rewritten, stored).run(inputs);
}

}  // namespace

GraphCheck check_graph(const Device& device, const Registry& registry, const Graph& meaning,
                       const Graph& rewritten, const Named<HostTensor>& inputs) {
  GraphCheck check = walk(device, registry, meaning, rewritten, inputs);
  if (check.failure.empty()) return check;

  // The fault may lie in a node whose value was not stored. Run one by one, each shows its own.
  Graph apart = meaning;
  for (Graph::Node& node : apart.nodes) node.block = 0;
  if (to_text(apart, registry) == to_text(rewritten, registry)) return check;
  try {
    GraphCheck alone = walk(device, registry, meaning, apart, inputs);
    if (!alone.failure.empty()) return alone;
    check.failure += ". Each op is right alone, so a pass or a fused kernel is at fault";
  } catch (const Error& error) {
    check.failure += fmt::format(". The ops could not be run one by one: {}", error.what());
  }
  return check;
}

GraphCheck check_graph(const Device& device, const Registry& registry, const Graph& graph,
                       const Named<HostTensor>& inputs, const std::vector<std::string>& passes) {
  const PassManager manager(registry, device.target());
  Rewrite rewrite(graph);
  for (const std::string& step : passes) rewrite.run(manager, step);
  return check_graph(device, registry, rewrite.meaning, rewrite.result, inputs);
}

}  // namespace heddle
