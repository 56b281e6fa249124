#include "fixture.hpp"

#include <algorithm>

#include "heddle/ir/detail/evaluate.hpp"

namespace heddle::tools {
namespace {

OpCall repacked_call(const OpEntry& op, const Row& row, const Target& target) {
  Named<TensorType> types;
  for (const RowOperand& operand : row.operands) {
    Element& element = types.emplace(operand.name, operand.type).first->second.element;
    if (operand.is_weight) element = repacked_element(element, target);
  }
  return op.resolve(types, row.attributes);
}

Json kernels_of(const Commands& commands) {
  Json kernels = Json::array();
  for (size_t i = 0; i < commands.size(); ++i) {
    const Program& program = commands.kernel(i).program();
    // A row's sizes are constants, so no grid depends on a parameter.
    const detail::LaunchValues values(program, std::vector<uint32_t>(program.params.size()));
    const auto [x, y, z] = program.grid;
    kernels.push_back({{"name", program.name},
                       {"grid", {values[x], values[y], values[z]}},
                       {"invocations", program.workgroup.size()}});
  }
  return kernels;
}

}  // namespace

RowCall::RowCall(const Registry& registry, const Row& row, const Target& target)
    : op(registry.find(row.op)), call(repacked_call(op, row, target)) {}

Fixture::Fixture(const Device& device, const Row& row, RowCall planned, uint64_t rotated_bytes)
    : device_(device),
      planned_(std::move(planned)),
      workload_(device, row, rotated_bytes),
      turns_(workload_.turns()) {
  for (const RowOperand& operand : row.operands) {
    for (Named<Tensor>& turn : turns_) {
      if (operand.is_weight) turn.at(operand.name) = repack(device, turn.at(operand.name));
    }
  }
  wait_for(device);
}

Json Fixture::measure(const Schedule& schedule, const Effort& effort) const {
  const CompiledOp compiled(device_, planned_.op, planned_.call, {.schedule = schedule});
  const auto calls = [&](size_t count) {
    Commands round;
    for (size_t i = 0; i < count; ++i)
      round.append(compiled.bind(turns_[i], {workload_.output()}).commands);
    return round;
  };
  const auto replaying = [&](size_t count) {
    return Contender{
        [this, recording = device_.record(calls(count))] { device_.submit(recording); }, count};
  };

  const Contender once = replaying(1);
  // A driver may put off compiling or loading a kernel until its first call, which is not timed.
  workload_.check(once.enqueue);
  const double ms = time_batches(device_, once, 1);
  Times times{ms, ms, ms};
  size_t copies = 1;
  if (ms < kSlowCallMs) {
    // No cache helps a call that is so long that its copies would outlast a round.
    copies = size_t(std::clamp(kLongestRoundMs / ms, 1.0, double(turns_.size())));
    const Contender round = replaying(copies);
    times = time_calls(device_, round, effort);
    // The timed calls may have gone another way than the first: CUDA replays them as a graph.
    if (effort.checks_again) workload_.check(round.enqueue);
  }

  Json inputs = Json::object();
  for (const auto& [name, type] : planned_.call.inputs) inputs[name] = to_string(type);
  Json result = {{"op", planned_.op.id},
                 {"inputs", inputs},
                 {"attributes", planned_.call.attributes.all()},
                 {"operations", workload_.row().operations},
                 {"bytes", workload_.bytes()},
                 {"weight_copies", copies},
                 {"kernels", kernels_of(calls(1))}};
  result.update(to_json(times));
  return result;
}

Json to_json(const Times& times) {
  return {{"ms", times.median}, {"fastest_ms", times.fastest}, {"slowest_ms", times.slowest}};
}

}  // namespace heddle::tools
