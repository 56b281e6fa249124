#include <algorithm>

#include "execution.hpp"
#include "heddle/conformance/detail/graph_run.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::tools {
namespace {

using Names = std::vector<std::string>;

bool has(const Names& names, const std::string& name) {
  return std::ranges::count(names, name) != 0;
}

Names results_of(const Graph& graph) {
  Names names;
  for (const Graph::Node& node : graph.nodes)
    names.insert(names.end(), node.results.begin(), node.results.end());
  return names;
}

class GraphExecution : public Execution {
 public:
  GraphExecution(const Options& options, const GraphSubject& subject)
      : Execution(options, subject),
        subject_(subject),
        rewrite_(subject_.graph),
        shown_(subject_.graph.outputs) {
    for (const std::string& argument : options.outputs) {
      const std::string name = split_assignment("--out", argument).first;
      if (!has(shown_, name)) shown_.push_back(name);
    }
    run_passes(passes_of(options));
    Progress progress;
    progress.show("loading the inputs");
    inputs_ = subject_.load();
    progress.show("compiling");
    run_ = std::make_unique<detail::GraphRun>(device, subject_.registry, rewrite_.result, inputs_);
    commands = run_->bound.commands;

    report_passes();
    report_launches(run_->bound.peak_bytes, "temporaries");
    document["constant_bytes"] = run_->compiled.constant_bytes();
    lines.push_back({"  constants", fmt::format("{} bytes", run_->compiled.constant_bytes())});
  }

  std::vector<NamedTensor> download() const override {
    std::vector<NamedTensor> all;
    for (const std::string& name : shown_) {
      // An input that is not const is read back, as it may be a state.
      const bool is_constant = inputs_.contains(name) && !run_->tensors.contains(name);
      all.push_back({name, is_constant ? inputs_.at(name) : run_->download(device, name)});
    }
    return all;
  }

  int check() override {
    Progress progress;
    progress.show("computing the reference");
    const GraphCheck result =
        check_graph(device, subject_.registry, rewrite_.meaning, rewrite_.result, inputs_);
    const bool is_one = result.compared == 1;
    const std::string sampled =
        result.sampled.empty() ? "" : fmt::format(" ({} by a sample)", result.sampled.size());
    const int status = report(
        result, fmt::format("{} stored {}{} {}", result.compared, is_one ? "value" : "values",
                            sampled, is_one ? "matches" : "match"));
    document["check"]["compared"] = result.compared;
    if (status == kCheckFailed) document["check"]["value"] = result.value;
    return status;
  }

 private:
  /// A value for `--out` becomes an output as soon as it exists, before a pass can fuse it away.
  void run_passes(const Names& steps) {
    Graph& graph = rewrite_.result;
    const auto keep_shown = [&] {
      const Names results = results_of(graph);
      for (const std::string& name : shown_) {
        if (has(results, name) && !has(graph.outputs, name)) graph.outputs.push_back(name);
      }
    };
    keep_shown();
    const PassManager manager(subject_.registry, device.target());
    for (const std::string& step : steps) {
      rewrite_.run(manager, step);
      keep_shown();
    }

    Names known = results_of(rewrite_.meaning);
    for (const Graph::Input& input : graph.inputs) known.push_back(input.name);
    for (const std::string& name : shown_) {
      if (!has(graph.outputs, name))
        require_known(name, known, fmt::format("--out: {} has no value", graph.name));
    }
  }

  void report_passes() {
    Names changed;
    Json& passes = document["passes"] = Json::array();
    for (const PassReport& pass : rewrite_.reports) {
      passes.push_back({{"name", pass.name}, {"changed", pass.changed}});
      if (pass.changed) changed.push_back(pass.name);
    }
    lines.push_back({"  changed by", changed.empty() ? "no pass" : detail::join(changed)});
  }

  GraphSubject subject_;
  detail::Rewrite rewrite_;
  Names shown_;
  Named<HostTensor> inputs_;
  std::unique_ptr<detail::GraphRun> run_;
};

}  // namespace

std::unique_ptr<Execution> execute_graph(const Options& options) {
  return std::make_unique<GraphExecution>(options, GraphSubject(options));
}

}  // namespace heddle::tools
