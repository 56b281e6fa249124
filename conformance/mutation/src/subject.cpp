#include "subject.hpp"

#include <algorithm>

#include "heddle/conformance/detail/poison.hpp"
#include "heddle/ir/detail/draft.hpp"
#include "trial.hpp"

namespace heddle::mutation {
namespace {

using namespace detail;

std::vector<Schedule> schedules_of(const OpEntry& op, const Case& definition,
                                   const Device& device) {
  return candidate_schedules(op, plan_for(call_of(op, definition), definition.sizes),
                             device.target());
}

BoundOp bind(const Subject& subject, const OpEntry& op, const Case& definition) {
  const OpCall call = call_of(op, definition);
  const Named<HostTensor> inputs = inputs_of(call, definition, 0);
  const GuardedCall guarded(CompiledOp(subject.device, op, call, {.schedule = subject.schedule}),
                            subject.device, op, inputs, definition.strided);
  for (const auto& [name, tensor] : guarded.tensors)
    fill_with(kPoisons[0], subject.device, tensor,
              inputs.contains(name) ? &inputs.at(name) : nullptr);
  return guarded.bound;
}

}  // namespace

std::vector<Program> Subject::kernels() const {
  const Commands commands = bind(*this, *op, definition).commands;
  std::vector<Program> programs;
  for (size_t i = 0; i < commands.size(); ++i) programs.push_back(commands.kernel(i).program());
  return programs;
}

bool Subject::offers_schedule(const Case& other) const {
  return std::ranges::count(schedules_of(*op, other, device), schedule) != 0;
}

std::vector<Case> Subject::kindred_cases() const {
  const OpCall own = call_of(*op, definition);
  std::vector<Case> kindred = {definition};
  for (const Case& other : op->cases()) {
    if (other.name == definition.name || other.strided != definition.strided) continue;
    const OpCall call = call_of(*op, other);
    if (call.inputs == own.inputs && call.attributes.all() == own.attributes.all() &&
        offers_schedule(other))
      kindred.push_back(other);
  }
  return kindred;
}

std::string Subject::conform(const OpEntry& entry, const Case& on) const {
  OpEntry alone = entry;
  alone.cases = [&] { return std::vector{on}; };
  alone.schedules = [&](const OpCall&, const Target&) { return std::vector{schedule}; };
  Registry registry;
  registry.add(alone);
  const CaseResult result = run_conformance(registry, {device}).results.at(0);
  return result.status == CaseResult::Status::failed ? result.message : "";
}

std::vector<HostTensor> Subject::outputs(const OpEntry& entry, const Case& on) const {
  const BoundOp bound = bind(*this, entry, on);
  device.submit(bound.commands).wait();
  std::vector<HostTensor> all;
  for (const Tensor& output : bound.outputs) all.push_back(output.download(device));
  return all;
}

std::vector<Subject> subjects_of(const OpEntry& op, const Device& device) {
  std::vector<Subject> all;
  for (const Case& definition : op.cases()) {
    for (const Schedule& schedule : schedules_of(op, definition, device))
      all.push_back({&op, definition, schedule, device});
  }
  return all;
}

OpEntry with_mutant(const OpEntry& op, const Program& kernel, const Program& mutant) {
  OpEntry entry = op;
  entry.value = nullptr;
  entry.build = [op, kernel, mutant](const BuildContext& context) {
    std::vector<Program> programs = op.programs(context);
    for (Program& program : programs) {
      if (canonicalise(program) == kernel) program = mutant;
    }
    return programs;
  };
  return entry;
}

}  // namespace heddle::mutation
