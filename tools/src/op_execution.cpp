#include <algorithm>

#include "execution.hpp"
#include "heddle/conformance/detail/expectation.hpp"
#include "heddle/conformance/detail/problems.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "op_subject.hpp"

namespace heddle::tools {
namespace {

class OpExecution : public Execution {
 public:
  OpExecution(const Options& options, OpSubject subject)
      : Execution(options, subject.op.id, subject.signature()),
        is_program_(is_hd_file(options.subject)),
        subject_(std::move(subject)) {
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
    inputs_ = subject_.operands.load(subject_.valid_indices());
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

  int check() override {
    Progress progress;
    progress.show("computing the reference");
    const std::vector<detail::Expectation> expected =
        detail::expectations(subject_.op, subject_.call, inputs_);
    const std::vector<NamedTensor> outputs = download();
    int status = kSuccess;
    for (size_t i = 0; i < outputs.size() && status != kCheckFailed; ++i)
      status = report(judge(outputs[i], outputs_[i], expected[i]));
    return status;
  }

 private:
  Verdict judge(const NamedTensor& actual, const Tensor& output,
                const detail::Expectation& expected) const {
    const OpEntry& op = subject_.op;
    const Comparison result = expected.compare(actual.tensor);
    Verdict verdict{.what = expected.sample ? fmt::format("a sample of {} values of {} matches",
                                                          expected.count(), actual.name)
                                            : actual.name + " matches",
                    .inconclusive = expected.why_inconclusive(),
                    .max_error = result.max_error,
                    .bound_used = result.bound_used,
                    .sampled = expected.sample.has_value()};
    if (!op.reference) verdict.against = "reference device";
    // A program has no meaning but what it does on the reference device.
    if (verdict.inconclusive.empty() && !is_program_)
      verdict.inconclusive = detail::why_unproved(op);
    if (2 * result.indistinct > expected.count()) verdict.indistinct = {actual.name};
    std::string wrong = result.passed() ? "" : detail::describe_mismatch(result, verdict.against);
    if (wrong.empty() && expected.sample && !inputs_.contains(actual.name))
      wrong = find_unwritten(output, actual.tensor);
    if (!wrong.empty()) verdict.failure = fmt::format("{}: {} {}", op.id, actual.name, wrong);
    return verdict;
  }

  /// A sample may miss what a kernel does not write. A second run, into other bytes, cannot.
  std::string find_unwritten(const Tensor& output, const HostTensor& first) const {
    const Buffer& buffer = output.planes()[0].buffer;
    device.write(buffer, std::vector(buffer.size(), std::byte{0x5a}));
    device.submit(commands).wait();
    const Comparison again = compare(output.download(device), {{}, first});
    return again.passed() ? "" : "changed between two runs, at " + again.first_mismatch;
  }

  bool is_program_;
  OpSubject subject_;
  Named<HostTensor> inputs_;
  std::vector<Tensor> outputs_;
};

}  // namespace

std::unique_ptr<Execution> execute_op(const Options& options) {
  return std::make_unique<OpExecution>(options, OpSubject(options));
}

}  // namespace heddle::tools
