#include "execution.hpp"

#include <fmt/format.h>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/listing.hpp"

namespace heddle::tools {

Device open_device(const Options& options) {
  DeviceOptions opening{
      .on_print = [](std::string_view line) { fmt::print(stderr, "{}\n", line); }};
  if (!options.tuning_file.empty())
    opening.tuning_file = options.tuning_file == "none" ? "" : options.tuning_file;
  Device device = Device::open(options.device, opening);
  if (options.device.empty() && device.target().api != Api::cuda) {
    for (const DeviceInfo& card : detail::list_api(Api::cuda).devices)
      note(fmt::format("{} ({}) is passed over: {}", card.id, card.description,
                       card.problem.empty() ? "see heddle devices" : card.problem));
  }
  return device;
}

Execution::Execution(const Options& options, const Subject& subject)
    : device(open_device(options)), signature_(subject.signature) {
  if (!options.tuning_file.empty() && options.tuning_file != "none" &&
      !std::filesystem::exists(options.tuning_file))
    detail::reject("--tuning: there is no file {}", options.tuning_file);
  const DeviceInfo& info = device.info();
  document = {{"subject", subject.id}, {"device", info.id}, {"device_name", info.description}};
  lines.push_back({"  device", fmt::format("{} ({})", info.id, info.description)});
}

void Execution::report_launches(uint64_t peak_bytes, std::string_view memory) {
  const double compile_ms = device.stats().compile_ms;
  document.update(
      {{"dispatches", commands.size()}, {"peak_bytes", peak_bytes}, {"compile_ms", compile_ms}});
  lines.push_back({"  kernels", fmt::format("{} dispatched, {} bytes of {}, compiled in {:.0f} ms",
                                            commands.size(), peak_bytes, memory, compile_ms)});
}

int Execution::report(const GraphCheck& check, const std::string& what, std::string_view against) {
  Json& entry = document["check"] = {{"passed", check.passed()},
                                     {"max_error", check.max_error},
                                     {"sampled", !check.sampled.empty()},
                                     {"against", against}};
  if (!check.failure.empty()) {
    entry["failure"] = check.failure;
    lines.push_back({"  check", "FAILED: " + check.failure});
    return kCheckFailed;
  }
  const std::string error =
      check.max_error == 0 ? "exactly"
                           : fmt::format("with a largest error of {:.2g}, {:.3g}% of its bound",
                                         check.max_error, 100 * check.bound_used);
  const std::string match = fmt::format("{} the {} {}", what, against, error);
  if (!check.inconclusive.empty()) {
    entry["inconclusive"] = check.inconclusive;
    lines.push_back(
        {"  check", fmt::format("INCONCLUSIVE: {}, but {}", match, check.inconclusive)});
    return kInconclusive;
  }
  for (const std::string& name : check.indistinct)
    note(fmt::format("most values of '{}' lie within their bounds of zero", name));
  lines.push_back({"  check", "passed: " + match});
  return kSuccess;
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
