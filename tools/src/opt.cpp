#include "heddle/graph/passes.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/file_guard.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/strings.hpp"
#include "options.hpp"
#include "output.hpp"

namespace heddle::tools {

std::string describe_passes() {
  const Registry registry;
  const PassManager manager(registry);
  std::string text = "Passes:\n";
  for (const Pass& pass : manager.passes()) {
    text += fmt::format("{}: {}\n", pass.name, pass.summary);
    for (const AttributeSpec& option : pass.options) {
      text += fmt::format(
          "- {}{}: {}{}\n", option.name,
          option.choices.empty() ? "" : "=" + detail::join(option.choices, "|"), option.help,
          option.default_value.empty() ? "" : ". By default " + option.default_value);
    }
  }
  return text + "default: all but quantize\nnone: no pass\n";
}

int opt_command(const Options& options) {
  if (!options.form.empty()) require_known(options.form, {"hd", "dot"}, "--to cannot be");
  detail::FileGuard guard;
  guard.add_output(options.path);
  const Registry registry = registry_of(options);
  Graph graph = parse_graph(detail::read_file(options.subject), registry, options.subject);
  const Target target = target_named(options.target.empty() ? "portable" : options.target);
  const std::vector<PassReport> reports =
      PassManager(registry, target).run(graph, passes_of(options));

  Json document = {{"subject", graph.name}, {"target", target.name}, {"passes", Json::array()}};
  for (const PassReport& report : reports) {
    document["passes"].push_back(
        {{"name", report.name}, {"changed", report.changed}, {"notes", report.notes}});
    fmt::print(stderr, "{}: {}\n", report.name, report.changed ? "changed" : "unchanged");
    if (!options.explain) continue;
    for (const std::string& text : report.notes) fmt::print(stderr, "  {}\n", printable(text));
  }

  const std::string text =
      options.form == "dot" ? to_dot(graph, registry) : to_text(graph, registry);
  if (!options.path.empty()) {
    detail::write_file(options.path, {text});
    document["path"] = options.path;
  } else if (options.json) {
    document["graph"] = text;
  } else {
    fmt::print("{}", text);
  }
  if (options.json) print_json(document);
  return kSuccess;
}

}  // namespace heddle::tools
