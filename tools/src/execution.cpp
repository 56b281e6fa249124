#include "execution.hpp"

#include <fmt/format.h>

#include "graph_subject.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::tools {

Device open_device(const Options& options) {
  DeviceOptions opening{
      .on_print = [](std::string_view line) { fmt::print(stderr, "{}\n", line); }};
  if (!options.tuning_file.empty())
    opening.tuning_file = options.tuning_file == "none" ? "" : options.tuning_file;
  return Device::open(options.device, opening);
}

Execution::Execution(const Options& options, const std::string& id, std::string signature)
    : device(open_device(options)), signature_(std::move(signature)) {
  if (!options.tuning_file.empty() && options.tuning_file != "none" &&
      !std::filesystem::exists(options.tuning_file))
    detail::reject("--tuning: there is no file {}", options.tuning_file);
  const DeviceInfo& info = device.info();
  document = {{"subject", id}, {"device", info.id}, {"device_name", info.description}};
  lines.push_back({"  device", fmt::format("{} ({})", info.id, info.description)});
}

void Execution::report_launches(uint64_t peak_bytes, std::string_view memory) {
  const double compile_ms = device.stats().compile_ms;
  document.update(
      {{"dispatches", commands.size()}, {"peak_bytes", peak_bytes}, {"compile_ms", compile_ms}});
  lines.push_back({"  kernels", fmt::format("{} dispatched, {} bytes of {}, compiled in {:.0f} ms",
                                            commands.size(), peak_bytes, memory, compile_ms)});
}

bool Execution::report(const Verdict& verdict) {
  for (const std::string& name : verdict.indistinct) {
    note(
        fmt::format("on this data the bound is wider than most values of '{}', so the verdict "
                    "says little. Go by the largest error",
                    name));
  }
  Json& entry = document["check"];
  const double earlier = entry.is_null() ? 0 : entry["max_error"].get<double>();
  entry["passed"] = verdict.failure.empty();
  entry["against"] = verdict.against;
  entry["max_error"] = std::max(earlier, verdict.max_error);
  if (!verdict.failure.empty()) {
    entry["failure"] = verdict.failure;
    lines.push_back({"  check", "FAILED: " + verdict.failure});
    return false;
  }
  const std::string error =
      verdict.max_error == 0 ? "exactly"
                             : fmt::format("with a largest error of {:.2g}, {:.3g}% of its bound",
                                           verdict.max_error, 100 * verdict.bound_used);
  lines.push_back(
      {"  check", fmt::format("passed: {} the {} {}", verdict.what, verdict.against, error)});
  return true;
}

void Execution::print(bool as_json) const {
  if (as_json) return print_json(document);
  fmt::print("{}\n", signature_);
  print_table(lines);
}

std::unique_ptr<Execution> execute(const Options& options) {
  return is_graph_file(options.subject) ? execute_graph(options) : execute_op(options);
}

}  // namespace heddle::tools
