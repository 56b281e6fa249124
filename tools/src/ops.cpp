#include <fmt/format.h>

#include "commands.hpp"
#include "heddle/conformance/detail/results.hpp"
#include "heddle/support/strings.hpp"
#include "options.hpp"
#include "output.hpp"

namespace heddle::tools {
namespace {

std::string signature(const OpEntry& op) {
  std::vector<std::string> inputs;
  for (const OperandSpec& input : op.inputs)
    inputs.push_back(input.name + (input.optional ? "?" : ""));
  std::vector<std::string> outputs = op.outputs;
  for (const std::string& output : op.optional_outputs) outputs.push_back(output + "?");
  return fmt::format("{}({}) -> {}", op.id, detail::join(inputs), detail::join(outputs));
}

std::vector<std::string> case_names(const OpEntry& op) {
  std::vector<std::string> names;
  for (const Case& definition : detail::cases_of(op)) names.push_back(definition.name);
  return names;
}

Json to_json(const OpEntry& op) {
  Json entry = {{"id", op.id},
                {"category", op.category},
                {"summary", op.summary},
                {"outputs", op.outputs},
                {"optional_outputs", op.optional_outputs},
                {"cases", case_names(op)}};
  for (const OperandSpec& input : op.inputs)
    entry["inputs"].push_back(
        {{"name", input.name}, {"help", input.help}, {"optional", input.optional}});
  for (const AttributeSpec& attribute : op.attributes) {
    entry["attributes"].push_back({{"name", attribute.name},
                                   {"help", attribute.help},
                                   {"default", attribute.default_value},
                                   {"choices", attribute.choices}});
  }
  return entry;
}

void describe(const OpEntry& op) {
  fmt::print("{}\n{}.\n\n", signature(op), op.summary);
  std::vector<std::vector<std::string>> rows;
  for (const OperandSpec& input : op.inputs)
    rows.push_back({"--in " + input.name, input.help + (input.optional ? " (optional)" : "")});
  for (const AttributeSpec& attribute : op.attributes) {
    rows.push_back(
        {"--set " + attribute.name +
             (attribute.default_value.empty() ? "" : "=" + attribute.default_value),
         attribute.help +
             (attribute.choices.empty() ? "" : ": " + detail::join(attribute.choices, " "))});
  }
  print_table(rows);
  fmt::print("\nIt has {} conformance cases.\n", case_names(op).size());
}

}  // namespace

int ops_command(const Options& options) {
  const Registry registry = registry_of(options);
  if (!options.subject.empty()) {
    const OpEntry& op = registry.find(options.subject);
    options.json ? print_json(to_json(op)) : describe(op);
    return kSuccess;
  }
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const auto& [id, op] : registry.ops()) {
    list.push_back(to_json(op));
    rows.push_back({signature(op), op.summary});
  }
  options.json ? print_json({{"ops", list}}) : print_table(rows);
  return kSuccess;
}

}  // namespace heddle::tools
