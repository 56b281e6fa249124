#include <algorithm>

#include "heddle/conformance/detail/graph_run.hpp"
#include "heddle/graph/calibration.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "output.hpp"
#include "subject.hpp"

namespace heddle::tools {
namespace {

/// Ranges from data that nobody asked for would quietly spoil the file.
void check_all_given(const GraphSubject& subject, const Options& options) {
  const Graph& graph = subject.graph;
  std::vector<std::string> missing;
  for (const Graph::Input& input : graph.inputs) {
    if (!subject.inputs.at(input.name).data) missing.push_back(input.name);
  }
  for (const std::string& argument : options.inputs)
    std::erase(missing, split_assignment("--in", argument).first);
  if (!missing.empty()) {
    detail::reject(
        "calibrating needs data for every input, and {} has no --in for: {}. "
        "--in NAME=TYPE gives random data",
        graph.name, detail::join(missing));
  }
}

}  // namespace

int calibrate_command(const Options& options) {
  // A file of another kind is refused before the graph has run.
  if (std::error_code absent; std::filesystem::is_regular_file(options.path, absent))
    read_calibration(options.path);
  const GraphSubject subject(options);
  check_all_given(subject, options);
  Graph graph = subject.graph;
  const Device device = Device::open(options.device);
  PassManager(subject.registry, device.target()).run(graph, options.passes);
  const Named<HostTensor> inputs = subject.load();
  const Calibration seen =
      calibrate(device, detail::constants_of(device, graph, inputs), subject.registry, graph,
                {detail::variables_of(device, graph, inputs)});
  if (seen.empty()) note(fmt::format("{} has no activation to quantise", graph.name));
  const Calibration all = add_calibration(options.path, seen);

  Json document = {{"subject", graph.name},
                   {"device", device.info().id},
                   {"path", options.path},
                   {"ranges", Json::object()}};
  std::vector<std::vector<std::string>> rows = {{"value", "this run", "in the file"}};
  const auto text = [](const ValueRange& range) {
    return fmt::format("{:.5g} to {:.5g}", range.min, range.max);
  };
  for (const auto& [name, range] : seen) {
    document["ranges"][name] = {{"min", all.at(name).min}, {"max", all.at(name).max}};
    rows.push_back({name, text(range), text(all.at(name))});
  }
  if (options.json) {
    print_json(document);
  } else {
    print_table(rows);
  }
  return kSuccess;
}

}  // namespace heddle::tools
