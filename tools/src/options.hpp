// What the options that several subcommands share stand for.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "commands.hpp"
#include "heddle/graph/graph.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle::tools {

/// The two sides of an option's `NAME=VALUE`.
std::pair<std::string, std::string> split_assignment(std::string_view option,
                                                     std::string_view argument);
/// Unless `name` is known, fails with `complaint`, the name, and the nearest that is known.
void require_known(const std::string& name, const std::vector<std::string>& known,
                   std::string_view complaint);

/// The built-in ops and formats, and those of each `--load` in turn.
Registry registry_of(const Options& options);
std::optional<Schedule> schedule_of(const Options& options);
/// The steps of `--pass`, or `default`.
std::vector<std::string> passes_of(const Options& options);
/// Whether any of `--in`, `--as`, `--set`, `--schedule` and `--pass` is given.
bool has_operand_options(const Options& options);

/// Whether the value of `--for` names a device, and not a target.
bool is_device_id(std::string_view name);
Target target_named(const std::string& name);

bool is_hd_file(std::string_view subject);
bool is_graph_file(const std::string& subject);

Program read_program(const std::string& path);

}  // namespace heddle::tools
