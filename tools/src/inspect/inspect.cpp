#include <algorithm>

#include "../op_subject.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "report.hpp"

namespace heddle::tools {
namespace {

/// What a subject comes to on one target.
struct Built {
  std::string id, signature;
  Schedule schedule;
  std::vector<Program> programs;
};

Built build(const Options& options, const Target& target) {
  if (is_hd_file(options.subject) && !has_operand_options(options)) {
    const Program program = read_program(options.subject);
    return {program.name, program.name, {}, {program}};
  }
  const OpSubject subject(options);
  Built built{subject.op.id, subject.signature()};
  OpEntry op = subject.op;
  // The build function is given the whole schedule, of which --schedule may name only a part.
  if (op.build) {
    op.build = [&](const BuildContext& context) {
      built.schedule = context.schedule;
      return subject.op.build(context);
    };
  }
  built.programs = build_programs(op, plan_for(subject.call_for(target), subject.operands.sizes),
                                  target, subject.schedule);
  return built;
}

Compiler choose_compiler(const std::string& name, Notes& notes) {
  std::optional<Device> device;
  if (is_device_id(name)) device = Device::open(name);
  const Target target = device ? device->target() : find_target(name);
  if (target.api == Api::reference)
    detail::reject("--for {} is the interpreter, which has no machine code to inspect", name);
  if (target.api == Api::cuda) return cuda_compiler(target);
  return vulkan_compiler(target, name.starts_with("vulkan") ? device->info().id : "", notes);
}

}  // namespace

int inspect_command(const Options& options) {
  Notes notes;
  const Compiler compiler = choose_compiler(!options.target.empty() ? options.target
                                            : options.simulate      ? "sm_80"
                                                                    : "portable",
                                            notes);
  if (options.simulate && compiler.target.api != Api::cuda)
    detail::reject("--simulate runs PTX, so it needs --for sm_80 or another CUDA target, not {}",
                   compiler.target.name);
  const Built built = build(options, compiler.target);
  Json kernels = Json::array();
  for (const Program& program : built.programs) {
    const LegalProgram legal = legalise(program, compiler.target);
    kernels.push_back(describe_kernel(legal, compiler.examine(legal, notes)));
  }
  Notes distinct;
  for (const std::string& note : notes) {
    if (std::ranges::count(distinct, note) == 0) distinct.push_back(note);
  }
  Json report = {{"subject", built.id},
                 {"signature", built.signature},
                 {"target", compiler.target.name},
                 {"compiler", compiler.name},
                 {"schedule", to_string(built.schedule)},
                 {"notes", distinct},
                 {"kernels", kernels}};
  if (options.simulate) report["simulation"] = simulate(options, compiler.target);
  if (options.json) {
    print_json(report);
  } else {
    print_report(report);
  }
  return kSuccess;
}

}  // namespace heddle::tools
