#include "options.hpp"

#include <algorithm>

#include "heddle/graph/detail/steps.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/registry/op_library.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::tools {

using detail::reject;

std::pair<std::string, std::string> split_assignment(std::string_view option,
                                                     std::string_view argument) {
  const size_t sign = argument.find('=');
  if (sign == 0 || sign == argument.npos || sign + 1 == argument.size())
    reject("{} takes NAME=VALUE, not '{}'", option, argument);
  return {std::string(argument.substr(0, sign)), std::string(argument.substr(sign + 1))};
}

void require_known(const std::string& name, const std::vector<std::string>& known,
                   std::string_view complaint) {
  if (std::ranges::count(known, name) == 0)
    reject("{} '{}'. {}", complaint, name, detail::suggest(name, known));
}

Registry registry_of(const Options& options) {
  Registry registry = options.ops != nullptr ? *options.ops : builtin_ops();
  for (const std::string& library : options.libraries) load_op_library(registry, library);
  return registry;
}

std::vector<std::string> passes_of(const Options& options) {
  return options.passes.empty() ? std::vector<std::string>{"default"} : options.passes;
}

std::optional<Schedule> schedule_of(const Options& options) {
  return options.schedule.empty() ? std::nullopt : std::optional(parse_schedule(options.schedule));
}

bool has_operand_options(const Options& options) {
  return !options.inputs.empty() || !options.weights.empty() || !options.conversions.empty() ||
         !options.settings.empty() || !options.constants.empty() || !options.schedule.empty() ||
         !options.passes.empty();
}

bool is_device_id(std::string_view name) {
  const std::string_view kind = detail::split(name, ':')[0];
  return kind == "vulkan" || kind == "reference" || kind == "cuda" || kind == "cuda-sim";
}

Target target_named(const std::string& name) {
  return is_device_id(name) ? Device::open(name).target() : find_target(name);
}

bool is_hd_file(std::string_view subject) { return detail::lower_case(subject).ends_with(".hd"); }
Program read_program(const std::string& path) {
  return parse_program(detail::read_file(path), path);
}

bool is_graph_file(const std::string& subject) {
  return is_hd_file(subject) && detail::is_graph_text(detail::read_file(subject));
}

}  // namespace heddle::tools
