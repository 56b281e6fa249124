#include "execution.hpp"

#include <fmt/format.h>

namespace heddle::tools {
namespace {

Device open_device(const Options& options) {
  return Device::open(options.device, {.on_print = [](std::string_view line) {
                        fmt::print(stderr, "{}\n", line);
                      }});
}

}  // namespace

Execution::Execution(const Options& options) : subject(options), device(open_device(options)) {
  Progress progress;
  progress.show("compiling");
  const CompiledOp compiled(device, subject.op, subject.call_for(device.target()),
                            subject.schedule);
  progress.show("loading the operands");
  inputs_ = subject.operands.load();
  Named<Tensor> tensors;
  for (const auto& [name, host] : inputs_) tensors.emplace(name, Tensor::upload(device, host));
  for (const std::string& name : subject.constants)
    tensors.at(name) = repack(device, tensors.at(name));
  bound = compiled.bind(tensors);

  const DeviceStats stats = device.stats();
  document = {{"subject", subject.op.id},
              {"device", device.info().id},
              {"device_name", device.info().description},
              {"schedule", to_string(bound.schedule)},
              {"dispatches", bound.commands.size()},
              {"peak_bytes", bound.scratch_bytes},
              {"compile_ms", stats.compile_ms}};
  lines = {
      {"  device", fmt::format("{} ({})", device.info().id, device.info().description)},
      {"  schedule", to_string(bound.schedule)},
      {"  kernels", fmt::format("{} dispatched, {} bytes of scratch, compiled in {:.0f} ms",
                                bound.commands.size(), bound.scratch_bytes, stats.compile_ms)}};
}

std::vector<HostTensor> Execution::download() const {
  std::vector<HostTensor> outputs;
  for (const Tensor& output : bound.outputs) outputs.push_back(output.download(device));
  return outputs;
}

bool Execution::check(const std::vector<HostTensor>& outputs) {
  Progress progress;
  progress.show("computing the reference");
  const std::vector<Expected> expected = expected_outputs(subject.op, subject.call, inputs_);
  const std::string against = subject.op.reference ? "host reference" : "reference device";
  Json& verdict = document["check"] = {{"passed", true}, {"against", against}, {"max_error", 0.0}};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Comparison result = compare(outputs[i], expected[i]);
    const std::string& name = subject.op.outputs[i];
    verdict["max_error"] = std::max(verdict["max_error"].get<double>(), result.max_error);
    if (2 * result.indistinct > outputs[i].type().count()) {
      note(
          fmt::format("on this data the bound is wider than most values of '{}', so the verdict "
                      "says little. Go by the largest error",
                      name));
    }
    if (result.passed()) {
      const std::string error =
          result.max_error == 0
              ? "exactly"
              : fmt::format("with a largest error of {:.2g}, {:.3g}% of its bound",
                            result.max_error, 100 * result.bound_used);
      lines.push_back(
          {"  check", fmt::format("passed: {} matches the {} {}", name, against, error)});
      continue;
    }
    const std::string failure =
        fmt::format("{}: {} differs from the {} in {} places. The first is {}", subject.op.id, name,
                    against, result.mismatches, result.first_mismatch);
    verdict["passed"] = false;
    verdict["failure"] = failure;
    lines.push_back({"  check", "FAILED: " + failure});
    return false;
  }
  return true;
}

void Execution::print(bool as_json) const {
  if (as_json) return print_json(document);
  fmt::print("{}\n", subject.signature());
  print_table(lines);
}

}  // namespace heddle::tools
