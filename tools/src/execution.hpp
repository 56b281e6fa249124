#pragma once

#include "op_subject.hpp"
#include "output.hpp"

namespace heddle::tools {

/// A subject compiled and bound on a device, as `run` and `bench` both need it.
class Execution {
 public:
  explicit Execution(const Options& options);

  /// Compares the outputs with the reference, and adds the verdict to the report.
  bool check(const std::vector<HostTensor>& outputs);
  std::vector<HostTensor> download() const;
  /// The report as JSON, or as lines of text.
  void print(bool as_json) const;

  OpSubject subject;
  Device device;
  BoundOp bound;
  Json document;
  std::vector<std::vector<std::string>> lines;

 private:
  Named<HostTensor> inputs_;
};

}  // namespace heddle::tools
