
#include "execution.hpp"
#include "heddle/conformance/detail/poison.hpp"
#include "heddle/graph/detail/repack.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::tools {
namespace {

class OpExecution : public Execution {
 public:
  OpExecution(const Options& options, const OpSubject& subject)
      : Execution(options, subject), is_program_(is_hd_file(options.subject)), subject_(subject) {
    const OpEntry& op = subject_.op;
    const std::vector<std::string> names = op.outputs_for(subject_.call.attributes);
    for (const std::string& argument : options.outputs) {
      require_known(split_assignment("--out", argument).first, names,
                    fmt::format("--out: {} has no output", op.id));
    }
    Progress progress;
    progress.show("compiling");
    const OpCall call = subject_.call_for(device.target());
    const CompiledOp compiled(device, op, call, {.schedule = subject_.schedule});
    progress.show("loading the operands");
    inputs_ = subject_.load();
    Named<Tensor> tensors;
    for (const auto& [name, host] : inputs_) tensors.emplace(name, Tensor::upload(device, host));
    for (const std::string& name : subject_.constants)
      tensors.at(name) = detail::repack_as(device, tensors.at(name), call.input(name).element);
    const BoundOp bound = compiled.bind(tensors);
    commands = bound.commands;
    for (const Tensor& output : bound.outputs) outputs_.emplace(names[outputs_.size()], output);

    document["schedule"] = to_string(bound.schedule);
    lines.push_back({"  schedule", to_string(bound.schedule)});
    report_launches(bound.peak_bytes, "scratch");
  }

  std::vector<NamedTensor> download() const override {
    std::vector<NamedTensor> all;
    for (const std::string& name : subject_.op.outputs_for(subject_.call.attributes))
      all.push_back({name, outputs_.at(name).download(device)});
    return all;
  }

  int check() override {
    Progress progress;
    progress.show("computing the reference");
    const std::vector<detail::Expectation> expected =
        detail::expectations(subject_.op, subject_.call, inputs_);
    Named<HostTensor> results;
    std::vector<std::string> parts;
    bool is_sampled = false;
    for (const detail::Expectation& each : expected) {
      results.emplace(each.name, outputs_.at(each.name).download(device));
      parts.push_back(each.sample
                          ? fmt::format("a sample of {} values of {}", each.count(), each.name)
                          : each.name);
      is_sampled |= each.sample.has_value();
    }
    // A sample may miss what a kernel does not write. A second run, into other bytes, cannot.
    GraphCheck check = is_sampled
                           ? detail::run_into_poisons(
                                 device, [&] { run(); }, outputs_, inputs_, expected, results)
                           : detail::judge(expected, results);
    if (!check.failure.empty()) check.failure.insert(0, subject_.id + ": ");
    check.inconclusive = detail::why_inconclusive(expected);
    // A program has no meaning but what it does on the reference device.
    if (check.inconclusive.empty() && !is_program_)
      check.inconclusive = detail::why_unproved(subject_.op);
    return report(check, detail::join(parts, " and ") + (parts.size() == 1 ? " matches" : " match"),
                  expected[0].source);
  }

 private:
  bool is_program_;
  OpSubject subject_;
  Named<HostTensor> inputs_;
  Named<Tensor> outputs_;
};

}  // namespace

std::unique_ptr<Execution> execute_op(const Options& options) {
  return std::make_unique<OpExecution>(options, OpSubject(options));
}

}  // namespace heddle::tools
