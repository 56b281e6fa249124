#include <algorithm>

#include "execution.hpp"
#include "heddle/conformance/detail/problems.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "op_subject.hpp"

namespace heddle::tools {
namespace {

class OpExecution : public Execution {
 public:
  OpExecution(const Options& options, OpSubject subject)
      : Execution(options, subject.op.id, subject.signature()), subject_(std::move(subject)) {
    const OpEntry& op = subject_.op;
    for (const std::string& argument : options.outputs) {
      const std::string name = split_assignment("--out", argument).first;
      if (std::ranges::count(op.outputs, name) == 0)
        detail::reject("--out: {} has no output '{}'. {}", op.id, name,
                       detail::suggest(name, op.outputs));
    }
    Progress progress;
    progress.show("compiling");
    const CompiledOp compiled(device, op, subject_.call_for(device.target()),
                              {.schedule = subject_.schedule});
    progress.show("loading the operands");
    inputs_ = subject_.operands.load();
    Named<Tensor> tensors;
    for (const auto& [name, host] : inputs_) tensors.emplace(name, Tensor::upload(device, host));
    for (const std::string& name : subject_.constants)
      tensors.at(name) = repack(device, tensors.at(name));
    const BoundOp bound = compiled.bind(tensors);
    commands = bound.commands;
    outputs_ = bound.outputs;

    document["schedule"] = to_string(bound.schedule);
    lines.push_back({"  schedule", to_string(bound.schedule)});
    report_launches(bound.peak_bytes, "scratch");
  }

  std::vector<NamedTensor> download() const override {
    std::vector<NamedTensor> all;
    for (size_t i = 0; i < outputs_.size(); ++i)
      all.push_back({subject_.op.outputs[i], outputs_[i].download(device)});
    return all;
  }

  bool check() override {
    Progress progress;
    progress.show("computing the reference");
    const std::vector<Expected> expected = expected_outputs(subject_.op, subject_.call, inputs_);
    const std::vector<NamedTensor> outputs = download();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [name, actual] = outputs[i];
      const Comparison result = compare(actual, expected[i]);
      Verdict verdict{.what = name + " matches",
                      .max_error = result.max_error,
                      .bound_used = result.bound_used};
      if (!subject_.op.reference) verdict.against = "reference device";
      if (2 * result.indistinct > actual.type().count()) verdict.indistinct = {name};
      if (!result.passed()) {
        verdict.failure = fmt::format("{}: {} {}", subject_.op.id, name,
                                      detail::describe_mismatch(result, verdict.against));
      }
      if (!report(verdict)) return false;
    }
    return true;
  }

 private:
  OpSubject subject_;
  Named<HostTensor> inputs_;
  std::vector<Tensor> outputs_;
};

}  // namespace

std::unique_ptr<Execution> execute_op(const Options& options) {
  return std::make_unique<OpExecution>(options, OpSubject(options));
}

}  // namespace heddle::tools
